"""The one place that owns compilation and graph capture.

Agents, buffers and envs name their hot methods in `compiled_methods` and `captured_methods`. Such
a method takes and returns fixed-shape tensors, updates its state in place, draws no random
numbers and never waits for the device. `accelerate` swaps it for a faster equal. On a CPU, those
in `traced_methods` are compiled in a way that makes each call cheaper, and so are those in
`traced_in_this_class`. A subclass does not inherit that list, as its own Python would then run
only once.
"""

import os
import shutil
import sys
import sysconfig
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from refrl.errors import InputError
from refrl.runner.speed.cuda_graph import Graphed
from refrl.runner.speed.traced import Traced

# A cold compile takes 20 to 60 s on two cores, and saves 1 to 3 ms on each update.
UPDATES_WORTH_COMPILING = 25_000


def decide_compile(setting: bool | str, device: torch.device, updates: int) -> tuple[bool, str]:
    """Whether to compile a run of so many updates, and the reason."""
    missing = missing_compiler(device)
    if setting is True and missing:
        raise InputError(f"compile=true needs {missing}. Install it, or use compile=false.")
    if isinstance(setting, bool):
        return setting, f"compile={str(setting).lower()}"
    if updates < UPDATES_WORTH_COMPILING:
        return False, f"{updates:,} updates would not repay compiling"
    if missing:
        return False, f"compiling needs {missing}"
    return True, "with no cache, the first update takes a minute or more"


def missing_compiler(device: torch.device) -> str | None:
    compiler = os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))
    if shutil.which(compiler) is None:
        return f"a C++ compiler ({compiler})"
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Python's header files (python3-dev)"
    if device.type == "cuda" and find_spec("triton") is None:
        return "the triton package"
    return None


def accelerate(
    parts: list[Any], compile: bool, cuda_graphs: bool, backend: Any = "inductor"
) -> None:
    """Replace the hot methods of `parts`, which must already be on their devices and loaded."""
    if compile:
        torch.compiler.reset()  # Or a sweep's earlier jobs would count as recompiles.
        torch._dynamo.config.trace_autograd_ops = True  # The gradient joins the loss's graph.
    for part in parts:
        traced = _traced_methods(part) if part.device.type == "cpu" else ()
        listed = (*part.compiled_methods, *part.captured_methods)
        for name in dict.fromkeys((*listed, *traced)):
            *path, attribute = name.split(".")
            owner = reduce(getattr, path, part)
            method = getattr(owner, attribute)
            if compile and name in traced:
                method = Traced(method, generate=backend == "inductor")
            elif compile and name in part.compiled_methods:
                method = _compiled(method, part.device, backend)
            if cuda_graphs and part.device.type == "cuda":
                method = Graphed(method)
            setattr(owner, attribute, method)


def _compiled(method: Any, device: torch.device, backend: Any) -> Any:
    from refrl.runner.speed.products import product_options  # Inductor is slow to import.

    options = product_options(device) if backend == "inductor" else None
    return torch.compile(method, fullgraph=True, dynamic=False, backend=backend, options=options)


def _traced_methods(part: Any) -> tuple[str, ...]:
    own = vars(type(part)).get("traced_in_this_class", ())
    # An instance may have had a method replaced, too.
    intact = not any(callable(getattr(type(part), name, None)) for name in vars(part))
    inherited = [x for x in getattr(part, "traced_methods", ()) if x not in part.compiled_methods]
    return *inherited, *(own if intact else ())
