"""Saves the plain attributes that a part has changed since it was built.

Those that it has not changed are left out, so that they follow the config and the code.
"""

import inspect
from collections import deque
from collections.abc import Callable, Iterator
from functools import wraps
from io import IOBase
from typing import Any

import torch
from torch import nn

from refrl._attributes import holders
from refrl._packing import CPU, Unsaveable, digest, has_state, pack, unpack

MOST_ITEMS = 10_000  # A longer list is most likely a log, which would swell every checkpoint.
OURS = {*vars(nn.Module()), "_as_built", "_digests", "_given", "_inherited", "_not_restored"}
OURS -= {"training"}


class Remembering:
    """Notes its attributes when its outermost constructor returns."""

    _saved_elsewhere: tuple[str, ...] = ()  # Any module within it may have this too.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _noting(cls.__init__, cls.__module__.startswith("refrl."))  # type: ignore[method-assign]

    def _remembers(self, name: str) -> bool:
        """Whether that attribute, and all within it, is this mechanism's to save."""
        return True

    def _when_built(self) -> None:
        pass


def _noting(constructor: Callable[..., None], is_refrls: bool) -> Callable[..., None]:
    @wraps(constructor)
    def construct(self: Any, *arguments: Any, **keys: Any) -> None:
        before = set(own := vars(self))
        own.setdefault("_given", (arguments, keys))
        constructor(self, *arguments, **keys)
        if is_refrls:
            own.setdefault("_inherited", set()).update(own.keys() - before)
        if "_given" not in before:
            parameters = list(inspect.signature(constructor).parameters.values())[1:]
            names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
            own["_given"] = dict(zip(names, arguments, strict=False)) | keys
            self._when_built()
            note(self)

    return construct


def note(part: Any) -> None:
    """From now on, `changed` compares with the values that `part` has now."""
    own = vars(part)
    own["_digests"] = {path: None for path, _ in holders(part)}
    own["_digests"] |= {path: _digest(part, path, value) for path, value in attributes(part)}


def attributes(part: Any) -> Iterator[tuple[str, Any]]:
    """By dotted path: those of `part`, and of the modules and helpers that it was built with."""
    closed: tuple[str, ...] = ()
    for path, holder in holders(part):
        if path and (has_state(holder) or path not in vars(part).get("_digests", ())):
            closed += (path,)
        if not path.startswith(closed):
            left_out = OURS.union(getattr(holder, "_saved_elsewhere", ()))
            for name, value in vars(holder).items():
                if name not in left_out and part._remembers((path + name).partition(".")[0]):
                    yield path + name, value


def changed(part: Any, wanted: Callable[[str, Any], bool] = lambda *_: True) -> dict[str, Any]:
    """The packed value of each attribute that has changed and can be saved."""
    built, device = vars(part).get("_digests", {}), _device(part)
    return {
        path: pack(value, device, _owns(part, path))
        for path, value in attributes(part)
        if wanted(path, value)
        and not _is_long(value)
        and _digest(part, path, value) not in (None, built.get(path))
    }


def unsaved(part: Any) -> list[str]:
    """The attributes that seem to change, and that cannot be saved or were not restored."""
    built = vars(part).get("_digests", {})
    return [*vars(part).get("_not_restored", ())] + [
        path
        for path, value in attributes(part)
        if (isinstance(value, Iterator) and not isinstance(value, IOBase))
        or (has_state(value) and _digest(part, path, value) is None)
        or (_is_long(value) and _digest(part, path, value) != built.get(path))
    ]


def restore(part: Any, state: dict[str, Any]) -> None:
    """An attribute that has nowhere to go is listed by `unsaved`."""
    by_path, device = dict(holders(part)), _device(part)
    for path, packed in state.items():
        name = path.rpartition(".")[2]
        try:
            own = vars(by_path[path.removesuffix(name)])
            own[name] = unpack(packed, own.get(name), device)
        except (KeyError, Unsaveable):
            vars(part).setdefault("_not_restored", {})[path] = None


def _digest(part: Any, path: str, value: Any) -> Any:
    try:
        return len(value) if _is_long(value) else digest(pack(value, CPU, _owns(part, path)))
    except Unsaveable:
        return None


def _owns(part: Any, path: str) -> bool:
    """Whether a module there is saved whole. One that is a part's submodule is saved as that."""
    return not isinstance(part, nn.Module) and f"{path}." in vars(part).get("_digests", ())


def _is_long(value: Any) -> bool:
    return isinstance(value, list | dict | deque | set) and len(value) > MOST_ITEMS


def _device(part: Any) -> torch.device:
    if isinstance(part, nn.Module):
        return next((x.device for x in part.parameters()), CPU)
    return vars(part).get("device", CPU)
