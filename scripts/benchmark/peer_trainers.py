"""Trains a peer with a refrl config. It prints the clock at the start and every `log.every`."""

import json
import os
import sys
import time
from importlib import import_module
from typing import Any


def build(peer: str, config: dict[str, Any]) -> Any:
    """`peer` is stable_baselines3 or sbx, which has the same interface."""
    import gymnasium as gym
    import numpy as np
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    agent, buffer = config["agent"], config["buffer"]
    algorithm = getattr(import_module(peer), agent["name"].upper())
    env: Any = DummyVecEnv([lambda: gym.make(config["env"]["id"])] * config["env"]["num_envs"])
    policy = {"net_arch": agent["hidden"], "activation_fn": _activation(peer, agent["activation"])}
    shared = {key: agent[key] for key in ("gamma", "batch_size")}
    shared |= {"seed": config["seed"], "device": config["device"], "policy_kwargs": policy}
    if agent["name"] == "ppo":
        env = VecNormalize(
            env,
            norm_obs=agent["normalize_obs"],
            norm_reward=agent["normalize_reward"],
            gamma=agent["gamma"],
        )
        return algorithm(
            "MlpPolicy",
            env,
            learning_rate=lambda remaining: agent["lr"] * (remaining if agent["anneal_lr"] else 1),
            n_steps=buffer["length"],
            n_epochs=agent["epochs"],
            gae_lambda=agent["gae_lambda"],
            clip_range=agent["clip_range"],
            clip_range_vf=agent["value_clip_range"],
            vf_coef=agent["value_coef"] / 2,  # It weighs the whole squared error.
            ent_coef=agent["entropy_coef"],
            max_grad_norm=agent["max_grad_norm"],
            **shared,
        )
    policy["n_critics"] = agent["num_critics"]
    shared |= {
        "learning_rate": agent["lr"],
        "tau": agent["tau"],
        "buffer_size": buffer["capacity"],
        "learning_starts": agent["warmup_steps"],
        "gradient_steps": agent["updates_per_step"],
    }
    if agent["name"] == "sac":
        return algorithm("MlpPolicy", env, **shared)
    zeros = np.zeros(env.action_space.shape)
    return algorithm(
        "MlpPolicy",
        env,
        action_noise=NormalActionNoise(zeros, zeros + agent["exploration_noise"]),
        policy_delay=agent["policy_delay"],
        target_policy_noise=agent["target_noise"],
        target_noise_clip=agent["target_noise_clip"],
        **shared,
    )


def _activation(peer: str, name: str) -> Any:
    if peer == "sbx":
        return getattr(import_module("flax.linen"), name)
    return import_module("refrl.agents.networks").ACTIVATIONS[name]


def main() -> None:
    request = json.loads(sys.argv[1])
    peer, config, threads = request["peer"], request["config"], request["threads"]
    if peer == "sbx":  # JAX has no thread setting. At import, it counts the cores that it may use.
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
        if config["device"] == "cpu":
            os.environ["JAX_PLATFORMS"] = "cpu"
    import_module("torch").set_num_threads(threads)
    model = build(peer, config)
    if peer == "sbx" and config["device"] != "cpu":
        import_module("jax").devices("gpu")  # Raises, where JAX would quietly use the CPU.
    clock = [time.time()]
    for _ in range(request["stretches"]):
        model.learn(config["log"]["every"], reset_num_timesteps=False)
        clock.append(time.time())
    print(json.dumps(clock))


if __name__ == "__main__":
    main()
