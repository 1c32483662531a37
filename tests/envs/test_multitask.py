import pytest
import torch
from gymnasium import spaces

from refrl.envs.make import make_env, make_multitask_env
from refrl.envs.task import Task
from refrl.errors import InputError

NARROW, WIDE = "tiny_tasks:Narrow", "tiny_tasks:Wide"


def multitask(*ids, num_envs=4, **settings):
    return make_multitask_env([Task(id, **settings) for id in ids], num_envs=num_envs)


def test_each_copy_gets_its_tasks_observation_action_reward_and_end():
    env = multitask(NARROW, WIDE)
    assert env.task_names == dict(enumerate([NARROW, NARROW, WIDE, WIDE]))
    assert env.action_space == spaces.Box(-1, 1, (2,))
    obs = env.reset(0)
    for t in range(1, 11):
        assert obs["task"].tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
        assert obs["state"].abs().tolist() == [[1, 1, 0]] * 2 + [[1, 1, 1]] * 2
        action = 0.5 * obs["state"][:, [0, 2]]
        action[:2, 1] = torch.nan  # Unused.
        action[2:, 0] *= -1
        action[[1, 3]] *= 0
        step = env.step(action)
        assert step.reward.tolist() == pytest.approx([0.25, 0, 0.4, 0])
        assert step.truncated.tolist() == [t % 4 == 0] * 2 + [t % 5 == 0] * 2
        assert not step.terminated.any()
        obs = step.obs


def test_an_episodes_last_observation_is_not_the_next_ones_first():
    env = multitask("run_envs:Counter", "run_envs:FarFromZero", num_envs=2, max_episode_steps=1)
    env.reset(0)
    step = env.step(torch.zeros(2, 1))
    assert step.next_obs["state"].tolist() == [[1], [1001]]
    assert step.obs["state"].tolist() == [[0], [1000]]


def test_tasks_and_seeds_do_not_share_their_random_numbers():
    env = multitask("Pendulum-v1", "gymnasium.envs.classic_control:PendulumEnv")
    first = torch.cat([env.reset(seed)["state"] for seed in (0, 1, 0)])
    assert len(first.unique(dim=0)) == 8
    assert first[:4].equal(first[8:])


def test_the_time_limit_is_the_longest_if_every_task_has_one():
    assert multitask("Pendulum-v1", "MountainCarContinuous-v0").max_episode_steps == 999
    assert multitask("Pendulum-v1", NARROW).max_episode_steps is None


def test_a_tasks_own_rows_are_padded_and_tagged():
    env, own = multitask(WIDE, NARROW), make_env(Task(NARROW)).reset(0)
    rows = env.adopt({"obs": own, "action": torch.ones(1, 1), "reward": 7}, NARROW)
    assert rows["obs"]["state"].tolist() == [[*own[0].tolist(), 0]]
    assert (rows["obs"]["task"].tolist(), rows["action"].tolist()) == ([[0, 1]], [[1, 0]])
    assert rows["reward"] == 7
    for obs in own, {"state": own}:
        with pytest.raises(InputError, match=f"experience of {WIDE} does not fit"):
            env.adopt({"obs": obs, "action": torch.ones(1, 2)}, WIDE)


@pytest.mark.parametrize(
    ("other", "num_envs", "message"),
    [
        ("CartPole-v1", 2, "bounded continuous actions. CartPole-v1 has"),
        ("run_envs:Unbounded", 2, "bounded continuous actions. run_envs:Unbounded has"),
        (WIDE, 3, "env.num_envs=3 must be a multiple of the 2 tasks"),
    ],
)
def test_tasks_that_cannot_be_joined_are_refused(other, num_envs, message):
    with pytest.raises(InputError, match=message):
        multitask(NARROW, other, num_envs=num_envs)
