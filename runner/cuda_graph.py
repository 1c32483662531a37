"""Replays a function's GPU kernels as one CUDA graph, to save the cost of launching each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

# Libraries set themselves up during the first calls, which a graph must not record.
WARM_UP_CALLS = 3


@dataclass
class _Variant:
    """The graph for one set of argument shapes and plain values."""

    signature: Any
    calls: int = 0
    inputs: list[Any] = field(default_factory=list)
    outputs: Any = None
    replay: Callable[[], None] | None = None


class Graphed:
    """Behaves as `function` does, given the rules in `runner/fast_path.py`.

    The warm-up calls are real ones and capturing runs nothing, so there is nothing to undo.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._variants: list[_Variant] = []

    def __call__(self, *args: Any) -> Any:
        flat, structure = pytree.tree_flatten(args)
        variant = self._variant(
            (structure, [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in flat])
        )
        variant.calls += 1
        if variant.calls <= WARM_UP_CALLS:
            return self._warm_up(args)
        if variant.replay is None:
            variant.inputs = _cloned(flat)
            variant.outputs, variant.replay = self._capture(
                pytree.tree_unflatten(variant.inputs, structure)
            )
        for static, value in zip(variant.inputs, flat, strict=True):
            if isinstance(static, Tensor):
                static.copy_(value)
        variant.replay()
        return _cloned(variant.outputs)  # The next replay overwrites the originals.

    def _variant(self, signature: Any) -> _Variant:
        for variant in self._variants:
            if variant.signature == signature:
                return variant
        self._variants.append(_Variant(signature))
        return self._variants[-1]

    def _warm_up(self, args: tuple[Any, ...]) -> Any:
        """torch wants these calls on a side stream."""
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            outputs = self.function(*args)
        torch.cuda.synchronize()
        return outputs

    def _capture(self, args: tuple[Any, ...]) -> tuple[Any, Callable[[], None]]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = self.function(*args)
        return outputs, graph.replay


def _cloned(values: Any) -> Any:
    return pytree.tree_map_only(Tensor, Tensor.clone, values)
