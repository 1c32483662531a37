"""Tells which parts of an encoded observation are images, and which of those may be shifted."""

from typing import Any

import numpy as np
from gymnasium import spaces

from refrl.nested import named_leaves


class Picture(spaces.Box):
    """[channel, height, width] that `env.read_as` has asked for. A `Box` of bytes is one too."""

    def __init__(self, low: Any, high: Any, shape: Any, dtype: Any, shifted: bool) -> None:
        super().__init__(low, high, shape, dtype)
        self.shifted = shifted


def is_image(box: Any) -> bool:
    return box.dtype == np.uint8 or isinstance(box, Picture)


def is_shifted(box: Any) -> bool:
    return is_image(box) and getattr(box, "shifted", True)


def shifted_paths(space: spaces.Space[Any]) -> tuple[str, ...]:
    return tuple(path for path, box in named_leaves(space).items() if is_shifted(box))
