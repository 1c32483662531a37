"""Keeps the names and paths that a user types as they were typed."""

import re
from collections.abc import Iterable
from contextlib import suppress

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from refrl.errors import InputError

TEXT_KEYS = {"out", "init_from", "buffer.save", "buffer.load", "wandb.tags"}
TEXT_KEYS |= {"wandb.project", "wandb.entity", "wandb.group", "wandb.name"}
_MOST_BRACKETS = 100
# Hydra's own forms: null, text in quotes, and its functions.
_MEANT_FOR_HYDRA = re.compile(r"(?is)null|'.*'|\".*\"|(choice|range|sort|shuffle|str)\(.*\)")
_ESCAPE = re.compile(r"\\[][(){}:=, ]")
_SWEEPS = re.compile(r"-m|--multirun|(launcher|sweep)=.*|hydra.mode=MULTIRUN")


def as_typed(words: Iterable[str]) -> list[str]:
    """With quotes around the text that Hydra would misread, or could not read."""
    words = list(words)
    sweeps = any(map(_SWEEPS.fullmatch, words))
    return [_word(word, sweeps) for word in words]


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _word(word: str, sweeps: bool) -> str:
    key, _, value = word.partition("=")
    if sum(map(value.count, "[{(")) > _MOST_BRACKETS:
        raise InputError(f"{key} has over {_MOST_BRACKETS} brackets. Put it in a config file.")
    if key.lstrip("+") not in TEXT_KEYS:
        _refuse_thousands(key, value)
        return word
    if not value or _MEANT_FOR_HYDRA.fullmatch(value) or _ESCAPE.search(value):
        return word
    is_list = value[0] + value[-1] == "[]"
    if is_list and re.search(r"['\"]|^.\s*.$", value):
        return word
    items = [value]
    if is_list or sweeps:  # A comma before `key=` is part of a job's name.
        items = re.split(r",(?![\w.+]+=[^/]*(?:/|$))", value[1:-1] if is_list else value)
    if all(map(_is_read_as_it_is, items)):
        return word
    text = ",".join(x if x == "null" else quoted(x.strip() if is_list else x) for x in items)
    return f"{key}=[{text}]" if is_list else f"{key}={text}"


def _is_read_as_it_is(text: str) -> bool:
    with suppress(HydraException):
        value = OverridesParser.create().parse_override(f"key={text}").value()
        return text == "null" or (type(value) in (str, int) and str(value) == text.strip())
    return False


def _refuse_thousands(key: str, value: str) -> None:
    """A sweep would take 50,000 for 50 and 0. One of 100,200 is likely to be meant."""
    padded = re.search(r"(?<![\w.])\d{1,3}(,\d{3})*,0\d\d(?![\w.])", value)
    short = key == "steps" and re.fullmatch(r"\d{1,2}(,\d{3})+", value)
    if (padded or short) and not re.search(r"['\"]", value):
        raise InputError(
            f"{key}={value} has a comma, which parts values. Write one number as "
            f"{value.replace(',', '_')}, or several as {key}=choice(a,b)."
        )
