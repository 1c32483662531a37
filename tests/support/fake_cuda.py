"""CUDA graphs on the CPU, as strict as the real ones, and a watch on each tensor operation."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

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


class FakeGraph(TorchDispatchMode):
    """Capturing changes no tensor. A replay repeats the operations on the same memory."""

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if waits(operation, args) or torch.Tag.nondeterministic_seeded in operation.tags:
            raise RuntimeError(f"{operation} is not permitted in a capture")
        schema = operation._schema.arguments
        given = dict(zip([argument.name for argument in schema], args, strict=False)) | kwargs
        written = tensors_of([given.get(argument.name) for argument in schema if argument.is_write])
        self.overwritten += [(x.detach(), x.clone()) for x in written]
        result = operation(*args, **kwargs)
        used = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, result))
        self.operations.append((operation, *used))
        return result

    @contextlib.contextmanager
    def capturing(self, stream):
        with self:
            yield
        with torch.inference_mode():
            for tensor, before in reversed(self.overwritten):
                tensor.copy_(before)

    @torch.inference_mode()
    def replay(self):
        for operation, args, kwargs, result in self.operations:
            fresh = operation(*args, **kwargs)
            for old, new in zip(tensors_of(result), tensors_of(fresh), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def install(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeGraph)
    monkeypatch.setattr(torch.cuda, "graph", FakeGraph.capturing)
    monkeypatch.setattr(torch.cuda, "Stream", object)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
