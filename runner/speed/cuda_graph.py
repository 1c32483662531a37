"""Replays a function's GPU kernels as one CUDA graph, to save the cost of launching each."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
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
    inputs: list[Any]
    outputs: Any = None
    warm_ups: int = 0
    graph: torch.cuda.CUDAGraph | None = None


class Graphed:
    """Behaves as `function` does, given the rules in `runner/speed/fast_path.py`.

    The warm-up calls are real ones and capturing runs nothing, so there is nothing to undo.
    Both get the same copies of the arguments. Other strides or other aliasing would make a
    compiled function compile again in mid-capture.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._stream = torch.cuda.Stream()  # The default stream cannot be captured.
        self._variants: list[_Variant] = []

    def __call__(self, *args: Any) -> Any:
        flat, structure = pytree.tree_flatten(args)
        variant = self._variant(flat, structure)
        for static, value in zip(variant.inputs, flat, strict=True):
            if isinstance(static, Tensor):
                static.copy_(value)
        if variant.warm_ups < WARM_UP_CALLS:
            self._warm_up(variant, structure)
        else:
            variant.graph = variant.graph or self._capture(variant, structure)
            variant.graph.replay()
        return _cloned(variant.outputs)  # The next replay overwrites the originals.

    def _variant(self, flat: list[Any], structure: pytree.TreeSpec) -> _Variant:
        signature = structure, [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in flat]
        for variant in self._variants:
            if variant.signature == signature:
                return variant
        self._variants.append(_Variant(signature, _cloned(flat)))
        return self._variants[-1]

    def _warm_up(self, variant: _Variant, structure: pytree.TreeSpec) -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            variant.outputs = self.function(*structure.unflatten(variant.inputs))
        torch.cuda.synchronize()
        variant.warm_ups += 1

    def _capture(self, variant: _Variant, structure: pytree.TreeSpec) -> torch.cuda.CUDAGraph:
        gc.collect()  # Freeing an earlier run's graphs in mid-capture would invalidate this one.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            variant.outputs = self.function(*structure.unflatten(variant.inputs))
        return graph


def _cloned(values: Any) -> Any:
    return pytree.tree_map_only(Tensor, Tensor.clone, values)
