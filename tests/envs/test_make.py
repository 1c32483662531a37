import itertools
from pathlib import Path

import gymnasium as gym
import probe_envs
import pytest
import torch
from env_rollouts import assert_continues, rollout

from refrl.errors import InputError


def episode_length(env):
    env.reset(0)
    return next(n for n in range(1, 99) if env.step(torch.zeros(1, 1)).truncated.item())


@pytest.mark.parametrize(
    ("name", "kwargs", "limit", "expected"),
    [
        ("ProbeCounter-v0", {}, None, 4),
        ("ProbeCounter-v0", {}, 2, 2),
        ("ProbeCounter-v0", {}, 9, 9),
        ("make_registered", {"length": 50}, None, 4),
        ("make_registered", {"length": 50}, 9, 9),
        ("Counter", {"length": 50}, 6, 6),
    ],
)
def test_the_time_limit_replaces_the_envs_own(make, name, kwargs, limit, expected):
    env = make(f"probe_envs:{name}", kwargs=kwargs, max_episode_steps=limit)
    assert env.max_episode_steps == episode_length(env) == expected


def test_the_time_limit_counts_simulator_steps(make):
    env = make("probe_envs:ProbeCounter-v0", max_episode_steps=7, action_repeat=3)
    assert episode_length(env) == 3


def test_kwargs_override_the_registered_ones(make):
    assert make("probe_envs:ProbeCounter-v0").reset(0).item() == 7
    assert make("probe_envs:ProbeCounter-v0", kwargs={"first": 9}).reset(0).item() == 9


def test_wrappers_apply_innermost_first(make):
    wrappers = [
        {"id": "probe_envs:Affine", "kwargs": {"shift": 2}},
        {"id": "probe_envs:Affine", "kwargs": {"scale": 10}},
        "gymnasium.wrappers:TimeAwareObservation",
    ]
    env = make("probe_envs:ProbeCounter-v0", wrappers=wrappers)
    env.reset(0)
    step = env.step(torch.zeros(1, 1))
    assert (step.reward.tolist(), step.obs.tolist()) == ([30], [[8, 1]])


@pytest.mark.parametrize(
    ("id", "settings", "message"),
    [
        ("Pendulum-v1", {"kwargs": {"gg": 1}}, "env.kwargs: PendulumEnv has no argument gg. Did"),
        ("Hopper-v5", {"kwargs": {"frameskip": 1}}, "Did you mean frame_skip?"),
        ("Hopper-v5", {"kwargs": {"xml_file": "./none.xml"}}, "none.xml does not exist"),
        ("probe_envs:make_registered", {}, "required positional argument: 'length'"),
        ("builtins:dict", {}, "gives a dict, which is not a gymnasium.Env"),
        ("gymnasium:Env", {}, "must set self.observation_space"),
        ("probe_envs:Countr", {}, "has no class or function Countr. Did you mean Counter?"),
        ("probe_envs:ProbeCountr-v0", {}, "Did you mean ProbeCounter-v0?"),
        ("Pendulum-v1", {"wrappers": ["ClipAction"]}, "env.wrappers: write ClipAction as module"),
        ("Pendulum-v1", {"wrappers": [{"name": "a:B"}]}, "env.wrappers: write {'name'"),
        ("Pendulum-v1", {"wrappers": ["gymnasium.wrappers:ClipActon"]}, "mean ClipAction?"),
        ("CartPole-v1", {"wrappers": ["gymnasium.wrappers:ClipAction"]}, "ClipAction cannot be"),
        ("Pendulum-v1", {"backend": "subproces"}, "Did you mean subprocess?"),
        ("Pendulum-v1", {"backend": "torch", "render": True}, "torch back end does not render"),
        ("Pendulum-v1", {"backend": "mujoco"}, "env.backend=mujoco cannot run Pendulum-v1"),
        ("Pendulum-v1", {"obs": "pixel"}, "env.obs must be one of state, pixels"),
        ("Pendulum-v1", {"num_envs": 0}, "env.num_envs must be"),
        ("Pendulum-v1", {"history": 0}, "env.history must be"),
        ("Pendulum-v1", {"action_repeat": 1.5}, "env.action_repeat must be"),
        ("Pendulum-v1", {"max_episode_steps": 0}, "env.max_episode_steps must be"),
        ("Pendulum-v1", {"image_size": 8}, "env.image_size must be a whole number of at least 16"),
    ],
)
def test_a_mistake_is_named(make, id, settings, message):
    with pytest.raises(InputError) as error:
        make(id, **settings)
    assert message in str(error.value)


def test_copies_with_different_spaces_are_refused(make, monkeypatch):
    sizes = itertools.count(2)

    def create():
        return probe_envs.Echo(gym.spaces.Discrete(2), gym.spaces.Discrete(next(sizes)))

    monkeypatch.setattr(probe_envs, "create", create, raising=False)
    with pytest.raises(InputError, match="copies of probe_envs:create must not differ"):
        make("probe_envs:create", num_envs=2)


def test_auto_uses_a_batched_back_end_and_history_wraps_it(make):
    assert make("CartPole-v1", backend="auto").backend == "gymnasium"
    env = make("CartPole-v1", backend="auto", num_envs=64, history=2)
    assert env.backend == env.env.backend == "torch"
    assert env.reset(0).shape == (64, 2, 4)


def test_a_batched_simulator_is_built_once_with_the_env_count(make, monkeypatch):
    counts = []

    class Simulator:
        device = "cpu"
        single_observation_space = single_action_space = gym.spaces.Box(-1, 1, (2,))

        def __init__(self, num_envs=1):
            self.num_envs = num_envs
            counts.append(num_envs)

    monkeypatch.setattr(probe_envs, "Simulator", Simulator, raising=False)
    assert make("probe_envs:Simulator", num_envs=5, backend="auto").backend == "adapter"
    assert counts == [5]


def test_building_a_mujoco_env_prints_and_writes_nothing(make, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make("HalfCheetah-v5")
    assert tuple(capfd.readouterr()) == ("", "")
    assert list(tmp_path.iterdir()) == []


def test_the_documented_env_can_be_solved_and_restored(make, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "docs" / "examples")
    env, twin = (
        make("my_env:MyEnv", num_envs=4, kwargs={"size": 5}, info_keys=("success",)) for _ in "ab"
    )
    obs, successes = env.reset(0), 0
    for _ in range(5):
        step = env.step(-obs)
        obs, successes = step.obs, successes + step.info["success"]
    assert successes.min() >= 1
    assert any(step["truncated"].any() for step in rollout(env, 30))
    assert_continues(env, twin, before=10, after=25)
