"""Compiles a small method that changes no state, for the CPU, so that calls cost little.

`torch.compile` spends about 100 µs on each call, which is more than acting or sampling takes.
This hands one trace to the same compiler, and then calls the generated code directly.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from refrl.errors import RefrlError


class _Variant(NamedTuple):
    code: Callable[..., Any]  # From the state and the arguments' tensors to the result's.
    state: list[Tensor]
    result: Any  # The result's form.


class Traced:
    """Behaves as `method` does, given the rules in `runner/fast_path.py`."""

    def __init__(self, method: Callable[..., Any], generate: bool = True) -> None:
        self.function = method
        self._generate = generate  # Without it the trace itself is run, which needs no compiler.
        # The Python values that the traces have baked in, by their object and name, with the
        # dict that holds each.
        self._baked: dict[tuple[Any, str], Any] = {}
        self._variants: dict[Any, _Variant] = {}

    def __call__(self, *args: Any) -> Any:
        tensors: list[Tensor] = []
        form = _split(args, tensors)
        for (owner, name), (store, value) in self._baked.items():
            if store[name] is not value and not _equal(store[name], value):
                raise RefrlError(
                    f"{self.function.__qualname__} was compiled with {type(owner).__name__}.{name} "
                    "as a constant, and it has changed. Pass it as an argument in a tensor, keep "
                    "it in a tensor that is updated in place, or use compile=false."
                )
        variant = self._variants.get(form)
        if variant is None:
            variant = self._variants[form] = self._trace(form, tensors)
        return _join(variant.result, iter(variant.code(*variant.state, *tensors)))

    @torch.no_grad()
    def _trace(self, form: Any, tensors: list[Tensor]) -> _Variant:
        """On fake tensors, so that tracing changes no state."""
        from torch import _inductor
        from torch.fx.experimental.proxy_tensor import make_fx

        forms = []

        def on_tensors(*inputs: Tensor) -> list[Tensor]:
            outputs: list[Tensor] = []
            forms.append(_split(self.function(*_join(form, iter(inputs))), outputs))
            return outputs

        inputs = [tensor.clone() for tensor in tensors]  # Two arguments may be one tensor today.
        with _recording_reads(self.function, self._baked):
            graph = make_fx(on_tensors, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)
        state = _take_state_as_inputs(graph)
        if not self._generate:
            return _Variant(graph, state, forms[0])
        options = {"size_asserts": False}  # The form has the shapes.
        return _Variant(_inductor.compile(graph, [*state, *inputs], options), state, forms[0])


@contextmanager
def _recording_reads(method: Any, reads: dict[tuple[Any, str], Any]) -> Iterator[None]:
    """Notes the numbers, flags and tensors that `method` reads from its object and submodules."""

    def read(owner: Any, name: str) -> Any:
        own = object.__getattribute__(owner, "__dict__")
        for store in (own, own.get("_parameters", {}), own.get("_buffers", {})):
            if name in store and isinstance(store[name], int | float | str | tuple | Tensor | None):
                reads[owner, name] = store, store[name]
        return object.__getattribute__(owner, name)

    root = method.__self__
    classes = {x: type(x) for x in (root.modules() if isinstance(root, nn.Module) else [root])}
    try:
        for owner, kind in classes.items():
            owner.__class__ = type(kind.__name__, (kind,), {"__getattribute__": read})
        yield
    finally:
        for owner, kind in classes.items():
            owner.__class__ = kind


def _equal(one: Any, other: Any) -> bool:
    return not isinstance(one, Tensor) and not isinstance(other, Tensor) and one == other


def _take_state_as_inputs(module: fx.GraphModule) -> list[Tensor]:
    """The trace holds weights and storage as constants, which the compiler would fold."""
    graph = module.graph
    state: list[Tensor] = []
    inputs: dict[int, fx.Node] = {}
    graph.set_codegen(fx.graph.CodeGen())
    first = next(iter(graph.nodes))
    for node in list(graph.find_nodes(op="get_attr")):
        tensor = getattr(module, node.target)
        if id(tensor) not in inputs:
            with graph.inserting_before(first):
                inputs[id(tensor)] = graph.placeholder(f"state_{len(state)}")
            state.append(tensor.detach())
        node.replace_all_uses_with(inputs[id(tensor)])
        graph.erase_node(node)
    module.recompile()
    return state


def _split(value: Any, tensors: list[Tensor]) -> Any:
    """Moves the tensors to `tensors`, and returns the rest. torch's pytree is slower."""
    if isinstance(value, Tensor):
        tensors.append(value.contiguous())
        return Tensor, value.shape, value.dtype
    if isinstance(value, dict):
        return dict, tuple(value), *[_split(item, tensors) for item in value.values()]
    if isinstance(value, tuple | list):
        return type(value), None, *[_split(item, tensors) for item in value]
    return None, value


def _join(form: Any, tensors: Any) -> Any:
    kind, detail, *parts = form
    if kind is Tensor or kind is None:
        return next(tensors) if kind else detail
    items = [_join(part, tensors) for part in parts]
    if kind is dict:
        return dict(zip(detail, items, strict=True))
    return kind._make(items) if hasattr(kind, "_make") else kind(items)
