"""Turns Python values into what a checkpoint can hold without running code, and back."""

import random
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

CPU = torch.device("cpu")
COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, deque, set)}


class Unsaveable(TypeError):
    """Its text is the name of the type."""


def has_state(value: Any) -> bool:
    """Such as an optimizer, a scheduler or a generator. A module is saved by its owner."""
    return _accessors(value) is not None and not isinstance(value, nn.Module)


def pack(value: Any, device: torch.device = CPU, modules: bool = False) -> Any:
    """A tensor on `device` returns to that of `unpack`. With `modules`, those are packed too."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {"array": torch.from_numpy(np.array(value)), "scalar": isinstance(value, np.generic)}
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        return {"tensor": value.detach(), "moves": value.device == device}
    if (accessors := _accessors(value)) and (modules or has_state(value)):
        return {"state": pack(accessors[0]())}
    if isinstance(value, dict):
        return {"pairs": [(pack(k), pack(x, device, modules)) for k, x in value.items()]}
    for name, kind in COLLECTIONS.items():
        if isinstance(value, kind):
            items = [pack(item, device, modules) for item in value]
            return {"items": items, "kind": name, "most": getattr(value, "maxlen", None)}
    raise Unsaveable(type(value).__name__)


@torch.no_grad()
def unpack(packed: Any, into: Any = None, device: torch.device = CPU) -> Any:
    """The value. Where `into` can take it in place, that is what is returned."""
    match packed:
        case {"array": array, "scalar": scalar}:
            return array.numpy()[()] if scalar else array.numpy().copy()
        case {"tensor": tensor, "moves": moves}:
            if not isinstance(into, Tensor):
                return tensor.to(device if moves else CPU, copy=True)
            fits = (into.shape, into.dtype) == (tensor.shape, tensor.dtype)
            return into.copy_(tensor) if fits else tensor.to(into.device, copy=True)
        case {"state": state}:
            if (accessors := _accessors(into)) is None:
                raise Unsaveable("object that did not exist at the start")
            accessors[1](unpack(state, accessors[0]()))
            return into
        case {"pairs": pairs}:
            into = into if isinstance(into, dict) else {}
            new = {(key := unpack(k)): unpack(x, into.get(key), device) for k, x in pairs}
            into.clear()
            into.update(new)
            return into
        case {"items": items, "kind": kind, "most": most}:
            held = dict(enumerate(into)) if isinstance(into, list | tuple) else {}
            values = [unpack(item, held.get(i), device) for i, item in enumerate(items)]
            if kind == "list" and isinstance(into, list):
                into[:] = values
                return into
            make = getattr(into, "_make", COLLECTIONS[kind])
            return deque(values, most) if kind == "deque" else make(values)
    return packed


def digest(packed: Any) -> Any:
    """Equal for equal values, on any device, and small however large their tensors are."""
    if isinstance(packed, Tensor):
        data = (
            b"" if packed.is_meta else packed.cpu().flatten().contiguous().view(torch.uint8).numpy()
        )
        return packed.dtype, packed.shape, zlib.crc32(data)  # type: ignore[arg-type]
    if isinstance(packed, dict):
        return [digest(item) for key, item in packed.items() if key != "moves"]
    return list(map(digest, packed)) if isinstance(packed, list | tuple) else repr(packed)


def _accessors(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """The functions that get and set an object's state."""
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    if isinstance(value, random.Random):
        return value.getstate, value.setstate
    for get, put in ("state_dict", "load_state_dict"), ("get_state", "set_state"):
        if hasattr(type(value), get) and hasattr(type(value), put):
            return getattr(value, get), getattr(value, put)
    return None
