"""Compiles a method for the CPU so that calls cost little.

`torch.compile` spends 100 to 500 µs on each call, which is more than acting, storing or a small
update takes. This hands one trace to the same compiler, and then calls the generated code directly.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from refrl.errors import RefrlError
from refrl.runner.speed.constants import Constants

MOST_RETRACES = 8  # As in `torch.compile`.


class _Variant:
    """The code for one form of the arguments."""

    def __init__(self, code: Callable[[list[Tensor]], Any], owned: list[Tensor], result: Any):
        self.code = code  # From the state and the arguments' tensors to the result's.
        self.result = result  # The result's form.
        self._owned = owned
        self._state = [tensor.detach() for tensor in owned]
        self._addresses = list(map(Tensor.data_ptr, owned))

    def state(self) -> list[Tensor] | None:
        """It follows an assignment to `.data`, and is None if that changed a tensor's layout."""
        if (addresses := list(map(Tensor.data_ptr, self._owned))) != self._addresses:
            if list(map(_layout, self._owned)) != list(map(_layout, self._state)):
                return None
            self._state, self._addresses = [x.detach() for x in self._owned], addresses
        return self._state


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


class Traced:
    """Behaves as `method` does, given the rules in `runner/speed/fast_path.py`."""

    def __init__(self, method: Callable[..., Any], generate: bool = True) -> None:
        self.function = method
        self._generate = generate  # Without it the trace itself is run, which needs no compiler.
        self._constants = Constants()
        self._variants: dict[Any, _Variant] = {}
        self._retraces = 0

    def __call__(self, *args: Any, **options: Any) -> Any:
        tensors: list[Tensor] = []
        form = _split((args, options) if options else args, tensors), bool(options)
        if name := self._constants.changed():
            self._forget(name)
        variant = self._variants.get(form)
        if variant is None or (state := variant.state()) is None:
            variant = self._variants[form] = self._trace(*form, tensors)
            state = variant.state() or []
        return _join(variant.result, iter(variant.code(state + tensors)))

    def _forget(self, changed: str) -> None:
        if self._retraces == MOST_RETRACES:
            raise RefrlError(
                f"{self.function.__qualname__} was compiled with {changed} as a constant, and it "
                "keeps changing. Pass it as an argument in a tensor, keep it in a tensor that is "
                "updated in place, or use compile=false."
            )
        self._retraces += 1
        self._constants, self._variants = Constants(), {}

    def _trace(self, form: Any, has_options: bool, tensors: list[Tensor]) -> _Variant:
        """On fake tensors, so that tracing changes no state."""
        from torch.fx.experimental.proxy_tensor import make_fx

        from refrl.runner.speed.codegen import DECOMPOSITIONS, generate

        forms = []

        def on_tensors(*inputs: Tensor) -> list[Tensor]:
            outputs: list[Tensor] = []
            given = _join(form, iter(inputs))
            args, options = given if has_options else (given, {})
            with _StateUntouched():
                forms.append(_split(self.function(*args, **options), outputs))
            return outputs

        inputs = [x.detach().clone() for x in tensors]  # Two arguments may be one tensor today.
        trace = make_fx(on_tensors, DECOMPOSITIONS, "fake", _allow_non_fake_inputs=True)
        with self._constants.recording(self.function), _as_compiling():
            graph, state = _with_state_as_inputs(trace(*inputs))
        if self._generate:
            return _Variant(generate(graph, [x.detach() for x in state] + inputs), state, forms[0])
        return _Variant(lambda tensors: graph(*tensors), state, forms[0])


class _StateUntouched(TorchDispatchMode):
    """torch really runs arithmetic that has no fake operand, such as `self.count += 1`.

    That would change the state while tracing. A view of the state is fake, and takes its place.
    """

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        real = bool(args) and type(args[0]) in (Tensor, nn.Parameter)
        if not real or op.is_view or any(isinstance(x, FakeTensor) for x in args):
            return op(*args, **kwargs)
        view = torch.ops.aten.alias(args[0])
        result = op(view, *args[1:], **kwargs)
        return args[0] if result is view else result


@contextmanager
def _as_compiling() -> Iterator[None]:
    """Makes `torch.compiler.is_compiling()` true, as it is under `torch.compile`."""
    before, torch.compiler._is_compiling_flag = torch.compiler._is_compiling_flag, True
    try:
        yield
    finally:
        torch.compiler._is_compiling_flag = before


def _with_state_as_inputs(module: fx.GraphModule) -> tuple[fx.GraphModule, list[Tensor]]:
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
            state.append(tensor)
        node.replace_all_uses_with(inputs[id(tensor)])
        graph.erase_node(node)
    # In a new module: the old one's tensors would count as aliases of the inputs, and be copied.
    return fx.GraphModule({}, graph), state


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
    kind = form[0]
    if kind is Tensor or kind is None:
        return next(tensors) if kind else form[1]
    items = [next(tensors) if part[0] is Tensor else _join(part, tensors) for part in form[2:]]
    if kind is dict:
        return dict(zip(form[1], items, strict=True))
    return kind._make(items) if hasattr(kind, "_make") else kind(items)
