import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given, settings
from raw_spaces import action_spaces, observation_spaces

from refrl.envs.observations import ObservationCodec
from refrl.errors import InputError
from refrl.nested import leaves, map_leaves

IMAGE = Box(0, 255, (16, 16, 3), np.uint8)


@pytest.mark.parametrize(
    ("space", "raw", "expected"),
    [
        (Box(0, 9, ()), 2.5, [2.5]),
        (Box(0, 9, (2, 2), np.int32), [[1, 2], [3, 4]], [1, 2, 3, 4]),
        (Box(0, 1, (2,), np.bool_), [True, False], [1, 0]),
        (Discrete(3, start=-1), 0, [0, 1, 0]),
        (MultiDiscrete([[2], [3]], start=[[5], [-1]]), [[5], [1]], [1, 0, 0, 0, 1]),
        (MultiBinary([2, 2]), np.eye(2), [1, 0, 0, 1]),
        (spaces.Tuple([Discrete(2), Box(0, 9, ())]), (1, 4), {"0": [0, 1], "1": [4]}),
        (spaces.Dict({7: spaces.Dict(a=Discrete(2))}), {7: {"a": 0}}, {"7": {"a": [1, 0]}}),
        (
            spaces.OneOf([Discrete(2), Box(1, 9, (1,))]),
            (1, [4]),
            {"index": [0, 1], "0": [0, 0], "1": [4]},
        ),
        # Harmless departures from the space.
        (Box(0, 1, (3,)), np.array([-0.5, 1.5, np.inf], np.float64), [-0.5, 1.5, np.inf]),
        (Discrete(2), True, [0, 1]),
    ],
)
def test_known_encodings(space, raw, expected):
    obs = ObservationCodec(space).encode(raw)
    assert map_leaves(np.ndarray.tolist, obs) == expected
    assert all(leaf.dtype == np.float32 for leaf in leaves(obs))


@settings(max_examples=60)
@given(observation_spaces)
def test_any_observation_lands_in_the_encoded_space(space):
    codec = ObservationCodec(space)
    space.seed(0)
    obs = codec.encode(space.sample())
    assert codec.space.contains(obs)
    for leaf in leaves(obs):
        assert (leaf.dtype.name, leaf.ndim) in [("float32", 1), ("uint8", 3)]


@settings(max_examples=40)
@given(action_spaces)
def test_the_values_are_those_of_gymnasiums_flatten(space):
    space.seed(0)
    raw = space.sample()
    ours = np.concatenate(leaves(ObservationCodec(space).encode(raw)))
    np.testing.assert_array_equal(np.sort(ours), np.sort(spaces.flatten(space, raw)).astype("f4"))


@pytest.mark.parametrize(
    ("shape", "raw_index", "encoded_shape", "index"),
    [
        ((20, 30, 3), (4, 5, 2), (3, 20, 30), (2, 4, 5)),
        ((3, 20, 30), (2, 4, 5), (3, 20, 30), (2, 4, 5)),
        ((20, 30), (4, 5), (1, 20, 30), (0, 4, 5)),
        ((20, 30, 1), (4, 5, 0), (1, 20, 30), (0, 4, 5)),
        ((4, 20, 30, 3), (1, 4, 5, 2), (12, 20, 30), (5, 4, 5)),
        ((4, 3, 20, 30), (1, 2, 4, 5), (12, 20, 30), (5, 4, 5)),
    ],
)
def test_images_become_channel_first(shape, raw_index, encoded_shape, index):
    raw = np.zeros(shape, np.uint8)
    raw[raw_index] = 200
    codec = ObservationCodec(Box(0, 255, shape, np.uint8))
    image = codec.encode(raw)
    assert codec.space == Box(0, 255, encoded_shape, np.uint8)
    assert (image.dtype, image.shape) == (np.uint8, encoded_shape)
    assert image[index] == image.sum() == 200
    assert not np.shares_memory(image, raw)


@pytest.mark.parametrize(
    "space",
    [
        Box(0, 255, (7, 7, 3), np.uint8),
        Box(0, 255, (128,), np.uint8),
        Box(0, 3, (20, 20), np.uint8),
        Box(0, 255, (20, 20, 3), np.float32),
    ],
)
def test_other_grids_are_vectors(space):
    assert ObservationCodec(space).space.shape == (np.prod(space.shape),)


@pytest.mark.parametrize(
    ("space", "raw", "message"),
    [
        (Box(0, 1, (3,)), 0.5, "observation is of shape (), but"),
        (Box(0, 1, (3,)), np.zeros(1), "declares shape (3,)"),
        (Box(0, 1, (2, 3)), np.zeros((3, 2)), "of shape (3, 2)"),
        (Box(0, 1, (2,)), [[1], [1, 2]], "declares numbers"),
        (Box(0, 1, ()), None, "is None"),
        (Box(0, 1, ()), "1", "is '1'"),
        (Box(0, 1, (1,)), {"a": 1}, "is {'a': 1}"),
        (Box(0, 9, (1,), np.int64), [0.5], "holds 0.5"),
        (Discrete(3), 3, "is 3, but observation_space declares Discrete(3)"),
        (Discrete(3), -1, "is -1"),
        (Discrete(3, start=1), 0, "is 0"),
        (Discrete(3), 1.5, "is 1.5"),
        (MultiDiscrete([2, 3]), [2, 0], "holds 2"),
        (MultiBinary(2), [0, 2], "holds 2"),
        (IMAGE, np.full(IMAGE.shape, 0.5), "holds 0.5"),
        (IMAGE, np.full(IMAGE.shape, 256), "holds 256"),
        (spaces.Dict(a=Discrete(2)), {}, "the keys [], but"),
        (spaces.Dict(a=Discrete(2)), {"a": 0, "b": 0}, "the keys ['a', 'b'], but"),
        (spaces.Dict(a=Discrete(2)), np.zeros(1), "a dict with the keys ['a']"),
        (spaces.Dict(a=spaces.Tuple([Discrete(2)])), {"a": (5,)}, "observation['a'][0] is 5"),
        (spaces.Tuple([Discrete(2)]), (0, 0), "a tuple of 1"),
        (spaces.OneOf([Discrete(2)]), 0, "(index, value) pair"),
        (spaces.OneOf([Discrete(2)]), (1, 0), "observation[0] is 1"),
    ],
)
def test_what_the_space_does_not_declare_is_refused(space, raw, message):
    with pytest.raises(InputError) as error:
        ObservationCodec(space).encode(raw)
    assert message in str(error.value)


def test_keys_that_collide_as_strings_are_refused():
    with pytest.raises(InputError, match="must differ as strings"):
        ObservationCodec(spaces.Dict({1: Discrete(2), "1": Discrete(2)}))
