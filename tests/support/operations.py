"""A watch on each tensor operation."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def tensors_of(*values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


def waits(operation, args):
    """Whether the operation would wait for a GPU, to read from it or to copy a constant to it."""
    if operation.__name__.startswith(("index.", "index_put")):
        return any(index.dtype == torch.bool for index in tensors_of(args[1]))
    untagged = operation.__name__.startswith(("is_nonzero", "lift_fresh"))
    return untagged or bool(WAITING & set(operation.tags))


class Watch(TorchDispatchMode):
    """Records the operations that wait, and the device of every tensor used or made."""

    def __init__(self):
        super().__init__()
        self.waiting, self.devices = [], set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        no_kernel = operation.__name__.startswith("_fused_adam") and args[0][0].is_meta
        result = None if no_kernel else operation(*args, **(kwargs or {}))
        if waits(operation, args):
            self.waiting.append(operation)
        self.devices |= {x.device.type for x in tensors_of(args, kwargs, result)}
        return result
