"""Which tensors count as the GPU's, and what the GPU has been asked to do."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

GPU = torch.device("cuda", 0)
# "launch" is an operation or a copy outside any graph, and "kernel" is one inside a replay.
COUNTS = Counter()


@dataclass
class Now:
    makes_gpu_tensors: bool = False  # The operation may have no tensor that would tell.
    in_torch: bool = False
    unchecked: bool = False
    capture: Any = None
    waits_are_errors: bool = False


now = Now()


@contextmanager
def while_(**values):
    before = {name: getattr(now, name) for name in values}
    vars(now).update(values)
    try:
        yield
    finally:
        vars(now).update(before)


@contextmanager
def plain_torch():
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [x for i in items for x in tensors_in(i)] if isinstance(value, NESTED) else []


NESTED = dict | list | tuple


def is_on_gpu(tensor):
    """The mark is on the storage, so views have it too."""
    with torch._C.DisableTorchFunction():
        return hasattr(tensor.untyped_storage(), "emulated")


def put_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        tensor.untyped_storage().emulated = True
    return tensor


def is_tracing():
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def wait(cause):
    if now.capture or now.waits_are_errors:
        raise RuntimeError(f"{cause} waits for the GPU, which is not permitted here")
    COUNTS["wait"] += 1


def transfer(non_blocking):
    """A copy between the host and the GPU."""
    if now.capture:
        raise RuntimeError("A copy from or to the host is not permitted in a capture")
    COUNTS["launch"] += 1
    if not non_blocking:
        wait("A blocking copy")
