"""A hypothesis strategy for every kind of fixed-size gymnasium space."""

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

shapes = st.sampled_from([(), (1,), (3,), (2, 2)])


@st.composite
def float_boxes(draw):
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float64]))
    low = draw(st.sampled_from([-np.inf, -1, -0.3, 0.1]))
    high = draw(st.sampled_from([0.1, 0.7, 1, 1000, np.inf]))
    return spaces.Box(dtype(low), dtype(high), draw(shapes), dtype)


@st.composite
def integer_boxes(draw):
    low, high, dtype = draw(
        st.sampled_from(
            [
                (-128, 127, np.int8),
                (0, 255, np.uint8),
                (-3, 4, np.int32),
                (5, 5, np.int64),
                (-np.inf, np.inf, np.int16),
                (0, np.inf, np.int64),
                (0, 1, np.bool_),
            ]
        )
    )
    return spaces.Box(low, high, draw(shapes), dtype)


@st.composite
def multi_discretes(draw):
    shape = draw(st.sampled_from([(1,), (3,), (2, 2)]))
    counts = np.arange(1, np.prod(shape) + 1).reshape(shape)
    dtype = draw(st.sampled_from([np.int8, np.int64]))
    return spaces.MultiDiscrete(counts, dtype, start=counts * draw(st.integers(-2, 2)))


arrays = st.one_of(
    float_boxes(),
    integer_boxes(),
    multi_discretes(),
    st.builds(
        spaces.Discrete,
        st.integers(1, 5),
        start=st.integers(-3, 3),
        dtype=st.sampled_from([np.int8, np.int64]),
    ),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2, 2)])),
)


def _containers(parts):
    items = st.dictionaries(st.sampled_from(["b", "a", "x y", 3]), parts, min_size=1, max_size=3)
    return st.one_of(
        items.map(lambda found: spaces.Dict(list(found.items()))),
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple),
    )


action_spaces = st.recursive(arrays, _containers, max_leaves=5)
observation_spaces = st.recursive(
    arrays | st.builds(lambda: spaces.Box(0, 255, (16, 20, 3), np.uint8)),
    lambda parts: _containers(parts) | st.lists(parts, min_size=1, max_size=3).map(spaces.OneOf),
    max_leaves=5,
)
