"""Errors that are shown to the user as a message, with no traceback."""

import difflib
from collections.abc import Iterable


class RefrlError(Exception):
    """The message names the cause and the fix."""


class InputError(RefrlError, ValueError):
    """A mistake in the config, an argument, the env or a file."""


class NonFiniteError(RefrlError, FloatingPointError):
    """A NaN or an infinity reached training."""


def did_you_mean(word: str, options: Iterable[str]) -> str:
    """A sentence that suggests the nearest option, with a leading space. Empty if none is near."""
    by_lower_case = {option.lower(): option for option in options}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
