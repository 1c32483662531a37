"""Copies an env's state into values that `torch.load(weights_only=True)` accepts, and back.

Types survive the round trip, since a float32 scalar that came back as a Python float would
change the arithmetic that follows. In the packed form, every tuple starts with a tag.
"""

from collections import OrderedDict
from typing import Any

import numpy as np
import torch


def pack(value: Any) -> Any:
    """Raises `TypeError` for anything but tensors, numpy values and plain Python values."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [pack(item) for item in value]
    if kind is tuple:
        return ("tuple", pack(list(value)))
    if kind in (dict, OrderedDict):
        return ("dict", [pack(list(item)) for item in value.items()])
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, np.generic) and type(value.item()) in (bool, int, float, str):
        return ("scalar", value.dtype.str, value.item())
    if kind is np.ndarray and value.dtype.kind in "biufcSU":
        data = torch.from_numpy(np.frombuffer(value.tobytes(), np.uint8).copy())
        return ("array", value.dtype.str, list(value.shape), data)
    raise TypeError(f"a {kind.__name__} cannot be saved")


def unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [unpack(item) for item in value]
    match value:
        case ("tuple", items):
            return tuple(unpack(items))
        case ("dict", items):
            return dict(unpack(items))
        case ("scalar", dtype, item):
            return np.dtype(dtype).type(item)
        case ("array", dtype, shape, data):
            return np.frombuffer(data.cpu().numpy().tobytes(), dtype).reshape(shape).copy()
        case torch.Tensor():
            return value.clone()
    return value
