"""Sets a run's evaluation up: in envs of its own, in the training envs, or not at all."""

from contextlib import ExitStack
from typing import Any

from omegaconf import DictConfig

from refrl.envs.base import TensorEnv
from refrl.errors import InputError, RefrlError
from refrl.nested import named_leaves
from refrl.runner.collect.collector import Collector
from refrl.runner.collect.episodes import RECENT, RECENT_EPISODES
from refrl.runner.collect.evaluation import Evaluator
from refrl.runner.console import say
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
        say(f"Evaluation: off. The score is {RECENT}, of the last {RECENT_EPISODES} episodes.")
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


def _form(env: TensorEnv) -> Any:
    shapes = {path: box.shape for path, box in named_leaves(env.observation_space).items()}
    return shapes, env.action_space
