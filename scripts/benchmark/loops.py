"""Builds the loop of a real run, so that its parts can be timed."""

import tempfile
from contextlib import ExitStack, redirect_stdout
from io import StringIO

from refrl.runner.loop import Loop
from refrl.runner.output.folder import RunFolder
from refrl.runner.settings.compose import compose
from refrl.runner.settings.config import checked
from refrl.runner.start.assembly import assemble


def build_loop(overrides: list[str], resources: ExitStack) -> Loop:
    """Silently, and in a temporary folder. `resources` closes it."""
    composed = compose(overrides)
    composed.out = resources.enter_context(tempfile.TemporaryDirectory())
    config = checked(composed)
    with redirect_stdout(StringIO()):
        return assemble(config, RunFolder(config), resources)
