"""A program that was written against a release keeps working.

released_names.txt has a line for each public function, class and method of commit 791a55a:
its module, its name and its parameters. `:` marks a keyword, `?` a default, and `...` any more.
"""

import inspect
import pickle
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import pytest

from refrl._moved import MOVED

LINES = [x.split() for x in Path(__file__).with_name("released_names.txt").read_text().splitlines()]
BY_MODULE = {module: list(lines) for module, lines in groupby(LINES, lambda line: line[0])}
NEEDS = {"actors": "ray", "warp_env": "mujoco_warp", "dmc": "dm_control", "search": "optuna"}


def assert_takes(thing, words):
    """Calls with all of the old arguments, and with the required ones alone, still bind."""
    signature = inspect.signature(thing)
    named = [word for word in words if word != "..."]
    positional = [word.strip("?") for word in named if word[0] != ":"]
    keywords = {word.strip(":?"): 0 for word in named if word[0] == ":"}
    bind = signature.bind_partial if "..." in words else signature.bind
    bound = bind(*positional, **keywords).arguments
    assert all(bound.get(name, name) == name for name in positional)
    required = [word for word in named if word[-1] != "?"]
    bind(*[w for w in required if w[0] != ":"], **{w[1:]: 0 for w in required if w[0] == ":"})


@pytest.mark.parametrize(
    "module",
    [
        pytest.param(module, marks=[pytest.mark.slow] * (module.rpartition(".")[2] in NEEDS))
        for module in BY_MODULE
    ],
)
def test_released_names_take_the_arguments_that_they_took(module):
    if not find_spec(extra := NEEDS.get(module.rpartition(".")[2], "torch")):
        pytest.skip(f"needs {extra}")
    for _, name, *words in BY_MODULE[module]:
        thing = reduce(getattr, name.split("."), import_module(module))
        if words:
            assert_takes(thing, words)


@pytest.mark.parametrize("words", [["a"], ["b", "a"], ["a", "b", ":d?"], ["a", "b?"]])
def test_a_changed_signature_is_noticed(words):
    assert_takes(lambda a, b, c=0: None, ["a", "b"])
    with pytest.raises((AssertionError, TypeError)):
        assert_takes(lambda a, b, c=0: None, words)


def test_a_module_that_moved_is_the_same_object_under_its_old_name():
    for old, new in MOVED.items():
        if not old.endswith("actors"):  # It imports Ray, which is an extra.
            assert import_module(old) is import_module(new)
    moved = import_module("refrl.runner.output.folder").RunFolder
    assert pickle.loads(b"crefrl.runner.folder\nRunFolder\n.") is moved
