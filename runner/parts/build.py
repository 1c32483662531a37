"""Makes envs and agents from their sections of the config."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_origin

import torch
from gymnasium import spaces
from omegaconf import DictConfig

from refrl._attributes import note_as_built
from refrl.agents.base import Agent
from refrl.envs.base import TensorEnv
from refrl.envs.loading import load_callable
from refrl.envs.make import make_env, make_multitask_env
from refrl.envs.names import BACKENDS
from refrl.envs.task import Task
from refrl.errors import InputError, did_you_mean
from refrl.nested import Nest, map_leaves
from refrl.randomness import RandomStream, derive_seed
from refrl.runner.collect.collector import transition
from refrl.runner.settings.config import plain

# The constructor arguments that the runner supplies, and the config cannot.
SUPPLIED = {
    "agent": {"self", "observation_space", "action_space", "tasks"},
    "buffer": {"self", "num_envs", "history", "horizon", "derived_fields", "device", "seed"},
}


def build_env(
    config: DictConfig, device: torch.device, backend: str | None = None, copies: int | None = None
) -> TensorEnv:
    """The training envs, or `copies` of them. `backend`, from a checkpoint, replaces `auto`."""
    left_its_gpu = backend == "warp" and device.type == "cpu"  # Where it would crawl.
    if config.env.backend != "auto" or backend not in BACKENDS or left_its_gpu:
        backend = config.env.backend
    return _make(config, num_envs=copies or config.env.num_envs, backend=backend, device=device)


def build_eval_env(
    config: DictConfig, device: torch.device, trained_on: str | None, trained_copies: int
) -> TensorEnv:
    """`trained_on` is the back end of the training envs."""
    backend = config.eval.backend
    if backend == "auto":
        backend = "subprocess" if config.env.backend == "subprocess" else "gymnasium"
    copies = min(config.eval.num_envs, config.eval.episodes) * max(1, len(config.env.tasks))
    if trained_on == "adapter":  # The user's simulator may come in one size only.
        copies = trained_copies
    try:
        return _make(
            config,
            num_envs=copies,
            backend=backend,
            device=device,
            render=config.eval.video,
        )
    except InputError as error:
        raise InputError(
            f"For evaluation, with eval.backend={config.eval.backend}: {error}"
        ) from None


def _make(config: DictConfig, **options: Any) -> TensorEnv:
    settings = plain(config.env)
    for key in ("name", "tasks", "num_envs", "backend"):
        del settings[key]
    task = Task(**settings, info_keys=tuple(config.log.info_keys))
    if config.env.tasks:
        return make_multitask_env([replace(task, id=id) for id in config.env.tasks], **options)
    return make_env(task, **options)


def describe_tasks(env: TensorEnv, action_repeat: int) -> list[dict[str, Any]]:
    """What an agent whose constructor takes `tasks` is told of each."""
    return [
        {
            "action_size": int(spaces.flatdim(simulator.action_space)),
            "max_episode_steps": simulator.max_episode_steps,
            "action_repeat": action_repeat,
        }
        for simulator in env.simulators()
    ]


def build_agent(
    settings: dict[str, Any],
    observation_space: spaces.Space[Any],
    action_space: spaces.Space[Any],
    seed: int,
    tasks: Sequence[dict[str, Any]] = (),
) -> Agent:
    """On the CPU, so that a seed gives the same first weights whatever the device."""
    target = settings["_target_"]
    if isinstance(action_space, spaces.Discrete):
        target = settings.get("_discrete_target_", target)
    agent_class = load_class("agent", target)
    arguments = constructor_arguments("agent", settings, agent_class)
    if "tasks" in _parameters(agent_class):
        arguments["tasks"] = tasks
    torch.manual_seed(derive_seed(seed, "agent"))
    agent = agent_class(observation_space, action_space, **arguments)
    note_as_built(agent)
    return agent


def load_class(section: str, target: str) -> Any:
    module, _, name = target.rpartition(".")
    if not module:
        raise InputError(f"Write {section}._target_={target} as module.Class")
    return load_callable(f"{module}:{name}", f"{section}._target_")


def constructor_arguments(
    section: str, settings: dict[str, Any], part: type, runner_keys: tuple[str, ...] = ()
) -> dict[str, Any]:
    """The settings for `part`'s constructor: all but `name`, `_keys_` and the `runner_keys`."""
    arguments = {
        key: value
        for key, value in settings.items()
        if key not in ("name", *runner_keys) and not (key.startswith("_") and key.endswith("_"))
    }
    parameters = {k: v for k, v in _parameters(part).items() if k not in SUPPLIED[section]}
    for key in arguments.keys() - parameters.keys():
        hint = did_you_mean(key, parameters)
        raise InputError(
            f"{section}.{key} is not a key of {section}={settings['name']}.{hint} "
            "--help lists its keys."
        )
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in arguments:
            raise InputError(f"{part.__name__} needs {section}.{key}. Add it to its YAML file.")
        if arguments.get(key, ...) is None and not _takes_none(parameter.annotation):
            raise InputError(
                f"{section}={settings['name']} needs a value for {section}.{key}, not null."
            )
    return arguments


def _takes_none(annotation: Any) -> bool:
    """False only for an annotation that surely rules it out."""
    return annotation not in (int, float, bool, str) and get_origin(annotation) not in (
        list,
        Sequence,
    )


def _parameters(part: type) -> dict[str, inspect.Parameter]:
    """Those of a constructor, and of the constructors to which it hands on `**kwargs`."""
    found: dict[str, inspect.Parameter] = {}
    for base in part.__mro__:
        if "__init__" in vars(base):
            own = inspect.signature(vars(base)["__init__"]).parameters.values()
            named = {p.name: p for p in own if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
            found = named | found
            if not any(p.kind == p.VAR_KEYWORD for p in own):
                break
    return found


def example_transition(env: TensorEnv, agent: Agent) -> dict[str, Nest]:
    """One env's transition from a trial step, which also shows up a broken env before training."""
    obs = env.reset(0)
    decision = agent.act(obs, agent.initial_state(env.num_envs), "train", RandomStream(0))
    return map_leaves(lambda x: x[0], transition(obs, decision, env.step(decision.action)))
