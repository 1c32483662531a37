"""Turns an env's observations into flat float32 vectors and channel-first uint8 images."""

import math
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces

from refrl.envs.spaces import array_spaces, categories, subspaces
from refrl.errors import InputError
from refrl.nested import Nest

# A smaller grid of bytes is a board or a table, and is better read as a vector.
MIN_IMAGE_SIZE = 16

# A space as agents see it, and the function that turns a raw value into a member of it.
_Encoding = tuple[spaces.Space[Any], Callable[[Any], Nest]]


class ObservationCodec:
    """`space` is `raw_space` as agents see it. `TensorEnv` describes its form."""

    def __init__(self, raw_space: spaces.Space[Any]) -> None:
        arrays = list(array_spaces(raw_space, "observation_space", allow_one_of=True))
        if not any(math.prod(space.shape) for space in arrays):
            raise InputError(f"observation_space is empty: {raw_space}")
        self.space, self._encode = _encoding(raw_space, "observation")

    def encode(self, raw_obs: Any) -> Nest:
        """One observation as new arrays. `InputError` if the space does not declare it."""
        return self._encode(raw_obs)


def _encoding(space: Any, path: str) -> _Encoding:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _container(space, path)
    if isinstance(space, spaces.OneOf):
        return _one_of(space, path)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _one_hot(space, path)
    if isinstance(space, spaces.MultiBinary):
        bits = spaces.Box(0, 1, (math.prod(space.shape),))
        return bits, lambda value: _whole(value, space, path, 0, 1).astype(np.float32).ravel()
    return _image(space, path) or _vector(space, path)


def _vector(space: spaces.Box, path: str) -> _Encoding:
    read = _numbers if space.low.dtype.kind == "f" else _whole
    with np.errstate(over="ignore"):
        low, high = (bound.astype(np.float32).ravel() for bound in (space.low, space.high))
    return spaces.Box(low, high), lambda value: read(value, space, path).astype(np.float32).ravel()


def _image(space: spaces.Box, path: str) -> _Encoding | None:
    """None unless `space` holds bytes as [height, width], with any channels and stacked frames."""
    shape = space.shape
    if space.dtype != np.uint8 or len(shape) < 2 or not (space.high == 255).all():
        return None
    channels_last = has_channels_last(shape)
    height, width = shape[-3:-1] if channels_last else shape[-2:]
    if min(height, width) < MIN_IMAGE_SIZE:
        return None

    def encode(value: Any) -> np.ndarray:
        image = _numbers(value, space, path)
        if image.dtype != np.uint8:
            image = _whole(image, space, path, 0, 255)
        if channels_last:
            image = np.moveaxis(image, -1, -3)
        return image.astype(np.uint8, order="C").reshape(-1, height, width)

    channels = math.prod(shape) // (height * width)
    return spaces.Box(0, 255, (channels, height, width), np.uint8), encode


def has_channels_last(image_shape: tuple[int, ...]) -> bool:
    return len(image_shape) > 2 and image_shape[-1] < min(image_shape[-3:-1])


def _one_hot(space: Any, path: str) -> _Encoding:
    start, counts = categories(space)
    first, last = start.reshape(space.shape), (start + counts - 1).reshape(space.shape)
    size = int(counts.sum())
    shift = counts.cumsum() - counts - start

    def encode(value: Any) -> np.ndarray:
        vector = np.zeros(size, np.float32)
        vector[_whole(value, space, path, first, last).astype(np.int64).ravel() + shift] = 1
        return vector

    return spaces.Box(0, 1, (size,)), encode


def _container(space: spaces.Dict | spaces.Tuple, path: str) -> _Encoding:
    parts = {key: _encoding(part, f"{path}[{key!r}]") for key, part in subspaces(space).items()}
    if len({str(key) for key in parts}) < len(parts):
        raise InputError(f"the keys of {path} must differ as strings: {list(parts)}")

    def encode(value: Any) -> Nest:
        if isinstance(space, spaces.Tuple):
            if not _is_sequence(value, len(parts)):
                _refuse(path, reprlib.repr(value), f"a tuple of {len(parts)}")
        elif not isinstance(value, Mapping):
            _refuse(path, f"a {type(value).__name__}", f"a dict with the keys {list(parts)}")
        elif value.keys() != parts.keys():
            _refuse(path, f"a dict with the keys {list(value)}", f"the keys {list(parts)}")
        return {str(key): encode_part(value[key]) for key, (_, encode_part) in parts.items()}

    return spaces.Dict({str(key): part for key, (part, _) in parts.items()}), encode


def _one_of(space: spaces.OneOf, path: str) -> _Encoding:
    """A one-hot `index`, and an entry for each alternative that is zero unless it is chosen."""
    parts = {str(i): _encoding(part, f"{path}[1]") for i, part in subspaces(space).items()}
    index_space, encode_index = _one_hot(spaces.Discrete(len(parts)), f"{path}[0]")

    def encode(value: Any) -> Nest:
        if not _is_sequence(value, 2):
            _refuse(path, reprlib.repr(value), "an (index, value) pair")
        index = encode_index(value[0])
        return {"index": index} | {
            key: encode_part(value[1]) if chosen else _zeros(part)
            for chosen, (key, (part, encode_part)) in zip(index, parts.items(), strict=True)
        }

    padded = {key: padded_space(part) for key, (part, _) in parts.items()}
    return spaces.Dict({"index": index_space} | padded), encode


def padded_space(space: Any, leading: tuple[int, ...] = ()) -> spaces.Space[Any]:
    """An encoded space widened to contain zeros, with `leading` axes added to each leaf."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: padded_space(part, leading) for key, part in space.items()})
    low, high = (
        np.broadcast_to(bound, leading + space.shape)
        for bound in (np.minimum(space.low, 0), np.maximum(space.high, 0))
    )
    return spaces.Box(low, high, dtype=space.dtype)


def _zeros(space: Any) -> Nest:
    if isinstance(space, spaces.Dict):
        return {key: _zeros(part) for key, part in space.items()}
    return np.zeros(space.shape, space.dtype)


def _is_sequence(value: Any, length: int) -> bool:
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    return (is_array or isinstance(value, tuple | list)) and len(value) == length


def _numbers(value: Any, space: Any, path: str) -> np.ndarray:
    """`value` as an array of real numbers, of exactly the space's shape."""
    try:
        array = np.asarray(value)
    except ValueError:  # A ragged list.
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        _refuse(path, reprlib.repr(value), f"numbers of shape {space.shape}")
    if array.shape != space.shape:
        _refuse(path, f"of shape {array.shape}", f"shape {space.shape}")
    return array


def _whole(value: Any, space: Any, path: str, low: Any = -np.inf, high: Any = np.inf) -> np.ndarray:
    """As `_numbers`, and each must be a whole number from `low` to `high`."""
    array = _numbers(value, space, path)
    valid = (array >= low) & (array <= high)
    if array.dtype.kind == "f":
        valid &= array == np.floor(array)
    if not valid.all():
        found = array[~valid][0]
        _refuse(path, f"an array that holds {found}" if array.ndim else str(found), str(space))
    return array


def _refuse(path: str, found: str, declared: str) -> NoReturn:
    raise InputError(
        f"{path} is {found}, but observation_space declares {declared}. "
        "Make the env return what its space declares."
    )
