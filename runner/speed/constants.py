"""Notices when a Python value that a trace has baked in is changed."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from operator import getitem, is_
from types import FunctionType, SimpleNamespace
from typing import Any

from torch import Tensor, nn

from refrl.errors import RefrlError

PLAIN = int | float | str | tuple | None
HEAP_TYPE = 1 << 9  # The flag of a class that is written in Python.
# What a module keeps its parts in, and the rest of its own machinery.
PARTS = ("_parameters", "_buffers", "_modules")
MACHINERY = {*vars(nn.Module()), "_compiled_call_impl"} - {"training", *PARTS}


class Constants:
    """What a method read: attributes of the objects that it reached, and their methods' globals."""

    def __init__(self) -> None:
        self._names: list[str] = []
        # In step with `_names`: what holds each value, its key there, and the value.
        self._stores: list[Any] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._containers: list[Any] = []
        self._lengths: list[int] = []
        self._seen: set[tuple[int, Any]] = set()
        self._classes: dict[int, tuple[Any, type]] = {}

    def changed(self) -> str | None:
        """The name of a value that is no longer what it was."""
        if list(map(len, self._containers)) != self._lengths:
            return "the length of a list or dict"
        try:
            if all(map(is_, map(getitem, self._stores, self._keys), self._values)):
                return None
            entries = zip(self._names, self._stores, self._keys, self._values, strict=True)
            return next((name for name, store, k, v in entries if not _same(store[k], v)), None)
        except LookupError:
            return "an entry that has been removed"

    @contextmanager
    def recording(self, method: Any) -> Iterator[None]:
        """Inside, the objects have a subclass that reports each attribute that is read."""
        root = method.__self__
        try:
            self._note_globals(method.__func__)
            for owner in root.modules() if isinstance(root, nn.Module) else [root]:
                self._watch(owner)
            yield
        finally:
            for owner, kind in self._classes.values():
                object.__setattr__(owner, "__class__", kind)
            self._classes = {}

    def _watch(self, owner: Any) -> None:
        if id(owner) in self._classes:
            return
        kind = type(owner)

        def read(owner: Any, name: str) -> Any:
            self._note_attribute(owner, kind, name)
            return object.__getattribute__(owner, name)

        def write(owner: Any, name: str, value: Any) -> None:
            if value is not getattr(owner, name, write):  # `x += y` on a tensor assigns x to x.
                raise RefrlError(
                    f"{kind.__name__}.{name} is assigned in a traced method, whose Python runs "
                    "only once. Update a tensor in place, take the method off the class's list of "
                    "traced ones, or use compile=false."
                )

        watched = type(kind.__name__, (kind,), {"__getattribute__": read, "__setattr__": write})
        object.__setattr__(owner, "__class__", watched)
        self._classes[id(owner)] = owner, kind

    def _note_attribute(self, owner: Any, kind: type, name: str) -> None:
        own, label = object.__getattribute__(owner, "__dict__"), f"{kind.__name__}.{name}"
        if name in MACHINERY or name.startswith("__") or (name in PARTS and not own[name]):
            return
        for store in (own, *(own.get(part, {}) for part in PARTS)):
            if name in store:
                return self._note(label, store, name)
        inherited = getattr(kind, name, self)
        if isinstance(inherited, FunctionType):
            self._note_globals(inherited)
        elif isinstance(inherited, PLAIN | dict | list | Tensor):
            scopes: list[Any] = [own, *map(vars, kind.__mro__)]
            self._note(label, ChainMap(*scopes), name, own)

    def _note_globals(self, function: FunctionType) -> None:
        scope = function.__globals__
        if hasattr(function, "__wrapped__"):
            self._note_globals(function.__wrapped__)
        if scope["__name__"].partition(".")[0] != "torch":
            for name in function.__code__.co_names:
                if isinstance(scope.get(name, self), PLAIN | dict | list | FunctionType):
                    self._note(name, scope, name)

    def _note(self, name: str, store: Any, key: Any, place: Any = None) -> None:
        if (identity := (id(store if place is None else place), key)) in self._seen:
            return
        self._seen.add(identity)
        value = store[key]
        self._names.append(name)
        self._stores.append(store)
        self._keys.append(key)
        self._values.append(value)
        if isinstance(value, FunctionType):
            self._note_globals(value)
        elif isinstance(value, dict | list | SimpleNamespace):
            items = vars(value) if isinstance(value, SimpleNamespace) else value
            self._containers.append(items)
            self._lengths.append(len(items))
            for inner in list(items) if isinstance(items, dict) else range(len(items)):
                self._note(name, items, inner)
        elif _is_plain_object(value):
            self._watch(value)


def _is_plain_object(value: Any) -> bool:
    """An instance of a class written in Python, such as a dataclass of settings."""
    in_python = all(base.__flags__ & HEAP_TYPE for base in type(value).__mro__[:-1])
    return in_python and type(type(value)) is type and hasattr(value, "__dict__")


def _same(now: Any, before: Any) -> bool:
    if now is before or type(now) is not type(before) or not isinstance(now, PLAIN):
        return now is before
    if isinstance(now, tuple):
        return len(now) == len(before) and all(map(_same, now, before))
    return bool(now == before)
