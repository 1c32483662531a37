"""Sets a run's evaluation up: in envs of its own, in the training envs, or not at all."""

from contextlib import ExitStack
from typing import Any

from omegaconf import DictConfig

from refrl.envs._statistics import Statistics, of_observations
from refrl.envs.base import TensorEnv
from refrl.errors import InputError, RefrlError
from refrl.nested import named_leaves
from refrl.runner.collect.collector import Collector
from refrl.runner.collect.episodes import RECENT, RECENT_EPISODES
from refrl.runner.collect.evaluation import Evaluator
from refrl.runner.console import say, warn
from refrl.runner.parts.build import build_eval_env


def env_for_evaluation(config: DictConfig, env: TensorEnv, resources: ExitStack) -> TensorEnv:
    """`env` is the training env, and the answer too if evaluation has none of its own."""
    if config.eval.reuse_env or not config.eval.episodes:
        return env
    try:
        own = build_eval_env(config, env.device, env.backend, env.num_envs)
    except RefrlError:
        raise
    except Exception as error:
        if config.eval.kwargs or config.eval.wrappers:
            raise
        raise InputError(
            f"A further copy of the env, for evaluation, failed with {type(error).__name__}: "
            f"{error}. If it can exist only once, set eval.reuse_env=true or eval.episodes=0."
        ) from error
    resources.callback(own.close)
    if _form(own) != _form(env):
        here, there = ((x.raw_observation_space, x.raw_action_space) for x in (env, own))
        raise InputError(
            f"The policy trains on the spaces {here}, and evaluation's env has {there}. Keep them "
            "the same in eval.kwargs, eval.wrappers and eval.backend."
        )
    return own


def evaluator_for(
    config: DictConfig, env: TensorEnv, collector: Collector, **counting: Any
) -> Evaluator:
    settings = config.eval
    if not settings.episodes:
        collector._log_recent_return()
        score = f"The score is {RECENT}, of the last {RECENT_EPISODES} episodes."
        say(f"Evaluation: off. {'An offline run then has no score.' if config.offline else score}")
    elif settings.reuse_env:
        say("Evaluation: in the training env")
    elif settings.kwargs or settings.wrappers:
        say("Evaluation: on the task of eval.kwargs and eval.wrappers, which is not training's")
    evaluator = Evaluator(
        env, settings.episodes, settings.deterministic, max_steps=settings.max_steps, **counting
    )
    evaluator._statistics = collector._statistics
    if settings.reuse_env:
        evaluator._borrowing = collector._lending_envs
    return evaluator


def warn_of_statistics(
    config: DictConfig, env: TensorEnv, held: Statistics, learned: Statistics
) -> None:
    """`held` are those of this run's wrappers, and `learned` those that it starts with."""
    for name in of_observations(learned.keys() - held.keys()):
        warn(f"The run starts from what was learned behind {name}, which its env.wrappers lack.")
    unknown = of_observations(held.keys() - learned.keys())
    unknown += [name for simulator in env.simulators() for name in simulator._unknown_statistics]
    for name in unknown:
        warn(
            f"Evaluation cannot be given training's statistics for {name}, so they start anew "
            "there, and its returns may be too low. docs/evaluation.md tells how they are found."
        )
    listed = f"{config.env.wrappers} {config.env.train_wrappers}"
    if any(".NormalizeReward." in name for name in held) and "NormalizeReward" not in listed:
        warn(
            "The env has NormalizeReward inside it, so the reported returns are scaled. Move it to "
            "env.train_wrappers."
        )


def _form(env: TensorEnv) -> Any:
    shapes = {path: box.shape for path, box in named_leaves(env.observation_space).items()}
    return shapes, env.action_space
