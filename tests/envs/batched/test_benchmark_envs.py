import itertools

from refrl.scripts import benchmark_envs


def test_rows_count_the_steps_of_every_env(monkeypatch):
    work = [
        ("CartPole-v1", 1000, ["gymnasium numpy", "torch"]),
        ("Hopper-v5", 2, ["SyncVectorEnv", "mujoco", "warp"]),
    ]
    monkeypatch.setattr(benchmark_envs, "WORK", {"cpu": work})
    monkeypatch.setattr(benchmark_envs, "find_obstacle", lambda *_: "it is not installed.")
    # By this clock each contender makes one call in two seconds.
    monkeypatch.setattr(benchmark_envs, "perf_counter", itertools.count().__next__)
    assert benchmark_envs.measure("cpu", 1) == [
        {
            "work": "CartPole-v1, 1,000 envs",
            "contender": "gymnasium numpy",
            "steps_per_second": 500,
        },
        {"work": "CartPole-v1, 1,000 envs", "contender": "torch", "steps_per_second": 500},
        {"work": "Hopper-v5, 2 envs", "contender": "SyncVectorEnv", "steps_per_second": 1},
        {"work": "Hopper-v5, 2 envs", "contender": "mujoco", "steps_per_second": 1},
    ]
