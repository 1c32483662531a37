"""All that refrl takes from the internals of Hydra 1.3. Check it first after an upgrade."""

import sys
from collections.abc import Callable

from hydra._internal.callbacks import Callbacks as Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper as BasicSweeper
from hydra._internal.core_plugins.file_config_source import FileConfigSource as FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import get_args_parser as get_args_parser
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore


def read_files_with(source: type[FileConfigSource]) -> None:
    SourcesRegistry.instance().types["file"] = source


def skip_needless_work() -> None:
    # Hydra copies its whole store for each config that it composes, though it only reads from it.
    ConfigStore.__deepcopy__ = lambda self, memo: self  # type: ignore[attr-defined]
    if "--hydra-help" not in sys.argv:  # Our help shows no such list, which takes seconds to make.
        Hydra.format_config_groups = lambda *_, **__: ""  # type: ignore[method-assign]


def sweep_with(sweep: Callable[[ConfigLoader, str, list[str]], None]) -> None:
    """`sweep` replaces multirun. It gets the loader, the name of the config and the overrides."""

    def multirun(
        self: Hydra, config_name: str, task_function: object, overrides: list[str]
    ) -> None:
        sweep(self.config_loader, config_name, overrides)

    Hydra.multirun = multirun  # type: ignore[method-assign, assignment]
