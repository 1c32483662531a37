"""Keeps the released names of modules that have moved. Each gives the very same module object."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# By folder, the modules that lay in `runner` itself.
_GROUPED = {
    "settings": "config rules launch yaml_files",
    "speed": "fast_path traced constants codegen products cuda_graph precision device",
    "collect": "collector episodes evaluation meters video",
    "parts": "build storage",
    "policies": "policy batches export export_module rescoring",
    "output": "record folder wandb_log provenance markdown",
    "start": "assembly resume init_from profiling",
}
_SAMPLERS = "actors cluster remote sampler segments shipping start team whole_episodes"
_WITHIN_RUNNER = {
    **{name: f"{home}.{name}" for home, names in _GROUPED.items() for name in names.split()},
    **{f"distributed.{name}": f"samplers.{name}" for name in _SAMPLERS.split()},
    "distributed": "samplers",
    "distributed.janitor": "janitor",
    "distributed.settings": "settings.collector",
}
MOVED = {f"refrl.runner.{old}": f"refrl.runner.{new}" for old, new in _WITHIN_RUNNER.items()} | {
    f"refrl.scripts.report_{name}": f"refrl.scripts.report.{name}"
    for name in ("groups", "plots", "runs", "text")
}


class Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        """An import gives whatever stands under its name once this has run."""
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


sys.meta_path.insert(0, Finder())
