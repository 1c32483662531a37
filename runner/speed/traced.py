"""Compiles a method for the CPU so that calls cost little.

`torch.compile` spends 100 to 500 µs on each call, which is more than acting, storing or a small
update takes. This hands one trace to the same compiler, and then calls the generated code directly.
"""

from collections.abc import Callable
from typing import Any

import torch

from refrl.hot import _Mark
from refrl.runner.speed._faster import MOST_RETRACES as MOST_RETRACES
from refrl.runner.speed._faster import Faster
from refrl.runner.speed._variants import Tools


class Traced(Faster):
    """Behaves as `method` does. Without `generate` the trace is run, which needs no compiler."""

    def __init__(self, method: Callable[..., Any], generate: bool = True) -> None:
        tools = Tools(compile=True, cuda_graphs=False, backend="inductor" if generate else None)
        super().__init__(method, _Mark("trace", "eager"), torch.device("cpu"), tools)
