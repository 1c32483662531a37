"""Replays a function's GPU kernels as one CUDA graph, to save the cost of launching each."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from refrl._joining import current
from refrl.runner.speed._forms import join, split

# Libraries set themselves up during the first calls, which a graph must not record.
WARM_UP_CALLS = 3


@dataclass
class _Variant:
    """The graph for one form of the arguments."""

    inputs: list[Tensor]
    result: Any = None  # Its form.
    # The result's tensors. Its numbers, such as metrics, lie in one, which one launch copies.
    outputs: list[Tensor] = field(default_factory=list)
    is_number: list[bool] = field(default_factory=list)
    warm_ups: int = 0
    graph: torch.cuda.CUDAGraph | None = None


# Destroying a graph frees a cuBLAS workspace that the others of its stream still use
# (pytorch#193402), and torch hands its streams out again. So graphs only ever go all at once.
_captured: list[_Variant] = []


def _release_graphs() -> None:
    """Free every graph. A function that is called again is captured again."""
    if _captured:
        torch.cuda.synchronize()
    while _captured:
        variant = _captured.pop()
        variant.graph, variant.outputs, variant.warm_ups = None, [], 0


class Graphed:
    """Behaves as `function` does, given the rules of a hot method, which this does not check.

    The warm-up calls are real ones and capturing runs nothing, so there is nothing to undo.
    Both get the same copies of the arguments. Other strides or other aliasing would make a
    compiled function compile again in mid-capture.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._stream = torch.cuda.Stream()  # The default stream cannot be captured.
        self._variants: dict[Any, _Variant] = {}

    def __call__(self, *args: Any) -> Any:
        tensors: list[Tensor] = []
        form = split(args, tensors)
        if (variant := self._variants.get(form)) is None:
            variant = self._variants[form] = _Variant([x.clone() for x in tensors])
        for static, value in zip(variant.inputs, tensors, strict=True):
            static.copy_(value)
        if variant.warm_ups < WARM_UP_CALLS:
            self._warm_up(variant, form)
        else:
            variant.graph = variant.graph or self._capture(variant, form)
            variant.graph.replay()
        copies = [x.clone() for x in variant.outputs]  # The next replay overwrites the originals.
        numbers = iter(copies.pop().unbind() if any(variant.is_number) else ())
        others = iter(copies)
        return join(variant.result, (next(numbers if x else others) for x in variant.is_number))

    def _run(self, variant: _Variant, form: Any) -> None:
        outputs: list[Tensor] = []
        current.in_graph = True
        try:
            variant.result = split(self.function(*join(form, iter(variant.inputs))), outputs)
        finally:
            current.in_graph = False
        variant.is_number = [x.ndim == 0 and x.dtype == torch.float32 for x in outputs]
        pairs = list(zip(outputs, variant.is_number, strict=True))
        variant.outputs = [x for x, is_number in pairs if not is_number]
        if numbers := [x for x, is_number in pairs if is_number]:
            variant.outputs.append(torch.stack(numbers))

    def _warm_up(self, variant: _Variant, form: Any) -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            self._run(variant, form)
        torch.cuda.synchronize()
        variant.warm_ups += 1

    def _capture(self, variant: _Variant, form: Any) -> torch.cuda.CUDAGraph:
        gc.collect()  # Freeing the GPU's objects in mid-capture could invalidate the graph.
        graph = torch.cuda.CUDAGraph()
        _captured.append(variant)
        with torch.cuda.graph(graph, stream=self._stream):
            self._run(variant, form)
        return graph
