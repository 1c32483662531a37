import enum
import math

import numpy as np
import pytest
from env_rollouts import through_file
from gymnasium import spaces
from hypothesis import given, settings
from raw_spaces import observation_spaces

from refrl.envs.actions import ActionCodec
from refrl.envs.observations import ObservationCodec
from refrl.envs.spaces import array_spaces, build_space, describe_space
from refrl.errors import InputError


@settings(max_examples=60)
@given(observation_spaces)
def test_a_space_survives_a_safe_file(space):
    rebuilt = build_space(through_file(describe_space(space)))
    assert rebuilt == space
    # Gymnasium's equality ignores the order of keys, small differences and boundedness.
    pairs = zip(array_spaces(space, "", True), array_spaces(rebuilt, "", True), strict=True)
    for old, new in pairs:
        assert (type(old), old.shape, old.dtype) == (type(new), new.shape, new.dtype)
        if isinstance(old, spaces.Box):
            for name in ("low", "high", "bounded_below", "bounded_above"):
                np.testing.assert_array_equal(getattr(old, name), getattr(new, name))


def test_the_stored_format_is_fixed():
    space = spaces.Dict(
        [
            ("z", spaces.Box(np.array([-1, -np.inf]), 2, dtype=np.float64)),
            (4, spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([1, 2])])),
            ("a", spaces.OneOf([spaces.MultiDiscrete([[2, 3]], start=[[0, 5]])])),
        ]
    )
    discrete = {"type": "Discrete", "n": 3, "start": -1, "dtype": "int64"}
    multi = {"type": "MultiDiscrete", "n": [[2, 3]], "start": [[0, 5]], "dtype": "int64"}
    stored = {
        "type": "Dict",
        "keys": ["z", 4, "a"],
        "spaces": [
            {"type": "Box", "shape": [2], "dtype": "float64", "low": [-1, -math.inf], "high": [2]},
            {"type": "Tuple", "spaces": [discrete, {"type": "MultiBinary", "n": [1, 2]}]},
            {"type": "OneOf", "spaces": [multi]},
        ],
    }
    assert describe_space(space) == stored
    assert build_space(stored) == space


def test_numpy_and_enum_keys_are_stored_as_the_values_they_equal():
    arm = enum.StrEnum("Part", ["arm"]).arm
    space = spaces.Dict([(arm, spaces.Discrete(2)), (np.int64(1), spaces.Discrete(2))])
    assert through_file(describe_space(space))["keys"] == ["arm", 1]


def test_an_unknown_description_is_refused():
    with pytest.raises(InputError, match="Ball space"):
        build_space({"type": "Ball"})


@pytest.mark.parametrize("codec", [ObservationCodec, ActionCodec])
@pytest.mark.parametrize(
    "space",
    [spaces.Text(4), spaces.Sequence(spaces.Discrete(2)), spaces.Graph(spaces.Discrete(2), None)],
)
def test_a_space_of_no_fixed_size_is_refused_by_name_and_place(codec, space):
    nested = spaces.Dict(a=spaces.Tuple([spaces.Discrete(2), space]))
    with pytest.raises(InputError, match=rf"_space\['a'\]\[1\] is a {type(space).__name__} space"):
        codec(nested)


@pytest.mark.parametrize("codec", [ObservationCodec, ActionCodec])
@pytest.mark.parametrize("space", [spaces.Dict(), spaces.Box(0, 1, (0,))])
def test_an_empty_space_is_refused(codec, space):
    with pytest.raises(InputError, match="is empty"):
        codec(space)
