"""Notices when a Python value that a trace has baked in is changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import getitem, is_
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

PLAIN = int | float | str | tuple | None


class Constants:
    """What a method read from its object, and from the modules and objects that it reached."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._places: set[tuple[int, Any]] = set()
        # In step with `_names`: the dict or list that holds each value, its key there, the value.
        self._stores: list[Any] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []

    def changed(self) -> str | None:
        """The name of a value that is no longer what it was."""
        try:
            if all(map(is_, map(getitem, self._stores, self._keys), self._values)):
                return None
            entries = zip(self._names, self._stores, self._keys, self._values, strict=True)
            for name, store, key, value in entries:
                now = store[key]
                if now is not value and not (isinstance(now, PLAIN) and _equal(now, value)):
                    return name
        except LookupError:
            return "a list or dict"
        return None

    @contextmanager
    def recording(self, method: Any) -> Iterator[None]:
        """Inside, the objects have a subclass that reports each attribute that is read."""
        classes: dict[int, tuple[Any, type]] = {}

        def watch(owner: Any) -> None:
            if id(owner) not in classes:
                kind = type(owner)
                watched = type(kind.__name__, (kind,), {"__getattribute__": read})
                object.__setattr__(owner, "__class__", watched)
                classes[id(owner)] = owner, kind

        def read(owner: Any, name: str) -> Any:
            own = object.__getattribute__(owner, "__dict__")
            stores = (own, *(own.get(k, {}) for k in ("_parameters", "_buffers", "_modules")))
            for store in stores:
                if name in store and name not in _MODULE_INTERNALS:
                    note(f"{type(owner).__name__}.{name}", store, name)
            return object.__getattribute__(owner, name)

        def note(name: str, store: Any, key: Any) -> None:
            value = store[key]
            if (id(store), key) in self._places:
                return
            self._places.add((id(store), key))
            self._names.append(name)
            self._stores.append(store)
            self._keys.append(key)
            self._values.append(value)
            if isinstance(value, dict | list | SimpleNamespace):
                items = vars(value) if isinstance(value, SimpleNamespace) else value
                for inner in list(items) if isinstance(items, dict) else range(len(items)):
                    note(name, items, inner)
            elif _is_plain_object(value):
                watch(value)

        root = method.__self__
        try:
            for owner in root.modules() if isinstance(root, nn.Module) else [root]:
                watch(owner)
            yield
        finally:
            for owner, kind in classes.values():
                object.__setattr__(owner, "__class__", kind)


_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}


def _is_plain_object(value: Any) -> bool:
    """An instance of a class written in Python, such as a dataclass of settings."""
    bases = type(value).__mro__
    made_in_python = all(base.__flags__ & 1 << 9 for base in bases[:-1])  # Py_TPFLAGS_HEAPTYPE
    return made_in_python and type(type(value)) is type and hasattr(value, "__dict__")


def _equal(now: Any, before: Any) -> bool:
    if isinstance(now, tuple) and any(isinstance(item, Tensor) for item in now):
        return False
    return type(now) is type(before) and now == before
