"""Builds the loop of a real run, so that its parts can be timed."""

import tempfile
from contextlib import ExitStack, redirect_stdout
from io import StringIO

import hydra

from refrl.runner.assembly import assemble
from refrl.runner.cli import prepare_hydra
from refrl.runner.config import checked
from refrl.runner.folder import RunFolder
from refrl.runner.launch import CONFIG_FOLDER
from refrl.runner.loop import Loop


def build_loop(overrides: list[str], resources: ExitStack) -> Loop:
    """Silently, and in a temporary folder. `resources` closes it."""
    prepare_hydra(overrides)
    with hydra.initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        composed = hydra.compose("config", overrides)
    composed.out = resources.enter_context(tempfile.TemporaryDirectory())
    config = checked(composed)
    with redirect_stdout(StringIO()):
        return assemble(config, RunFolder(config), resources)
