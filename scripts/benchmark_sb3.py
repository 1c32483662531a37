"""Trains Stable-Baselines3 with a refrl config, and prints the clock every `log.every` steps."""

import json
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from refrl.agents.networks import ACTIVATIONS


def build(config: dict[str, Any]) -> BaseAlgorithm:
    agent, buffer = config["agent"], config["buffer"]
    env: Any = DummyVecEnv([lambda: gym.make(config["env"]["id"])])
    policy = {"net_arch": agent["hidden"], "activation_fn": ACTIVATIONS[agent["activation"]]}
    shared = {key: agent[key] for key in ("gamma", "batch_size")}
    shared |= {"seed": config["seed"], "device": config["device"], "policy_kwargs": policy}
    if agent["name"] == "ppo":
        env = VecNormalize(
            env,
            norm_obs=agent["normalize_obs"],
            norm_reward=agent["normalize_reward"],
            gamma=agent["gamma"],
        )
        return PPO(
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
        return SAC("MlpPolicy", env, **shared)
    zeros = np.zeros(env.action_space.shape)
    return TD3(
        "MlpPolicy",
        env,
        action_noise=NormalActionNoise(zeros, zeros + agent["exploration_noise"]),
        policy_delay=agent["policy_delay"],
        target_policy_noise=agent["target_noise"],
        target_noise_clip=agent["target_noise_clip"],
        **shared,
    )


def main() -> None:
    request = json.loads(sys.argv[1])
    config = request["config"]
    torch.set_num_threads(request["threads"])
    model = build(config)
    clock = []
    for _ in range(config["steps"] // config["log"]["every"]):
        model.learn(config["log"]["every"], reset_num_timesteps=False)
        clock.append(time.perf_counter())
    print(json.dumps(clock))


if __name__ == "__main__":
    main()
