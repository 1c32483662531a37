from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given, settings
from raw_spaces import action_spaces

from refrl.envs.actions import ActionCodec
from refrl.envs.make import make_env
from refrl.envs.task import Task
from refrl.errors import InputError
from refrl.nested import map_leaves

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("output", "expected"),
    [(-1, [-1, 0]), (0, [1, 5]), (1, [3, 10]), (0.5, [2, 7.5]), (9, [3, 10]), (np.nan, [1, 5])],
)
def test_minus_one_to_one_spans_the_bounds(output, expected):
    codec = ActionCodec(Box(floats(-1, 0), floats(3, 10)))
    assert codec.space == Box(-1, 1, (2,))
    assert codec.decode(floats(output, output)).tolist() == expected


def test_an_entry_without_two_real_bounds_is_not_scaled():
    big = np.finfo(np.float32).max
    codec = ActionCodec(Box(floats(-np.inf, -big, 0, 0), floats(np.inf, big, np.inf, 4)))
    assert codec.space.high.tolist() == [np.inf, np.inf, np.inf, 1]
    assert codec.decode(floats(-7, 7, 7, 0)).tolist() == [-7, 7, 7, 2]
    assert codec.decode(floats(0, 0, -7, 0)).tolist() == [0, 0, 0, 2]


def test_an_entry_with_equal_bounds_is_constant():
    codec = ActionCodec(Box(2, 2, (2,)))
    assert codec.decode(floats(np.inf, -0.5)).tolist() == [2, 2]


def test_an_integer_box_has_equal_bins():
    codec = ActionCodec(Box(-1, 2, (), np.int32))
    outputs = (np.arange(40) + 0.5) / 20 - 1
    assert Counter(int(codec.decode(floats(x))) for x in outputs) == {-1: 10, 0: 10, 1: 10, 2: 10}
    assert [codec.decode(floats(x)) for x in (-1, 1)] == [-1, 2]


def test_an_unbounded_integer_box_rounds_to_the_nearest():
    codec = ActionCodec(Box(-np.inf, np.inf, (3,), np.int16))
    assert codec.decode(floats(-2.6, 2.4, 1e9)).tolist() == [-3, 2, 32767]


@pytest.mark.parametrize(
    ("raw_space", "space", "action", "expected"),
    [
        (Discrete(3, start=-1), Discrete(3), 0, -1),
        (spaces.Dict(a=Discrete(3, start=5)), Discrete(3), 2, {"a": 7}),
        (MultiBinary([2, 1]), MultiDiscrete([2, 2]), [1, 0], [[1], [0]]),
        (MultiDiscrete([[2, 3]], start=[[1, -1]]), MultiDiscrete([2, 3]), [1, 0], [[2, -1]]),
        (spaces.Tuple([Discrete(4), MultiBinary(1)]), MultiDiscrete([4, 2]), [3, 1], (3, [1])),
        (
            spaces.Dict([("z", Box(0, 2, ())), ("a", Box(0, 4, (2,)))]),
            Box(-1, 1, (3,)),
            [1, 0, -1],
            {"z": 2, "a": [2, 0]},
        ),
        (
            spaces.Tuple([Box(0, 2, (1,)), Discrete(3, start=1), Box(0, 8, (1,))]),
            spaces.Dict(continuous=Box(-1, 1, (2,)), discrete=MultiDiscrete([3])),
            {"continuous": [1, 0], "discrete": [2]},
            ([2], 3, [4]),
        ),
    ],
)
def test_known_decodings(raw_space, space, action, expected):
    codec = ActionCodec(raw_space)
    assert codec.space == space
    np.testing.assert_equal(codec.decode(map_leaves(np.array, action)), expected)


@settings(max_examples=100)
@given(action_spaces)
def test_the_env_only_gets_what_its_space_contains(space):
    codec = ActionCodec(space)
    codec.space.seed(0)
    for value in (-np.inf, -1e30, -1, -0.99999994, 0.3, 1, 1.0000001, 1e30, np.inf, np.nan):
        action = map_leaves(
            lambda leaf, value=value: np.full_like(leaf, value) if leaf.dtype == "f4" else leaf,
            codec.space.sample(),
        )
        assert space.contains(codec.decode(action))


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (Box(-1, 1, (3,)), [0.0]),
        (Discrete(3), 3),
        (Discrete(3), -1),
        (Discrete(3), 0.5),
        (MultiDiscrete([2, 2]), [1]),
    ],
)
def test_an_agents_malformed_action_is_not_repaired(space, action):
    with pytest.raises(ValueError, match="is not in"):
        ActionCodec(space).decode(np.array(action))


def test_one_of_is_no_action():
    with pytest.raises(InputError, match="action_space is a OneOf space"):
        ActionCodec(spaces.OneOf([Discrete(2)]))


@pytest.mark.parametrize("backend", ["gymnasium", "mujoco"])
def test_an_unclipped_action_is_charged_in_full_and_moves_the_robot_alike(backend):
    steps = []
    for clip in (True, False):
        env = make_env(Task("HalfCheetah-v5", clip_actions=clip), backend=backend)
        env.reset(0)
        steps.append(env.step(torch.full((1, 6), 2.0)))
    assert steps[0].obs.equal(steps[1].obs)
    assert (steps[0].reward - steps[1].reward).item() == pytest.approx(0.1 * 6 * (4 - 1))
