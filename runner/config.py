"""Resolves and checks a composed config. It does not import torch, so that it answers quickly."""

import json
import os
from functools import reduce
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import Container, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from refrl.envs.names import check_id
from refrl.errors import InputError, did_you_mean
from refrl.runner.rules import RULES

# These sections go to a constructor, which decides what keys they may have.
OPEN_SECTIONS = ("agent.", "buffer.")
# These change how a run is carried out or reported, and leave it the same experiment.
INCIDENTAL = (
    *("out", "steps", "device", "compile", "cuda_graphs", "threads", "wandb.", "collector."),
    *("eval.every", "eval.video", "log.every", "checkpoint.every", "buffer.device", "buffer.save"),
)


def checked(composed: DictConfig) -> DictConfig:
    """A resolved, read-only copy in which every value has its proper type."""
    # What was written out is checked first, as a mistake there spoils what is computed from it.
    _apply_rules({k: v for k, v in flatten(plain(composed)).items() if "${" not in str(v)})
    try:
        resolved = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key} has no value: {str(error).splitlines()[0]}") from None
    values = _apply_rules(flatten(resolved))
    required = ["agent.name", "agent._target_", "agent._buffers_", "buffer.name", "buffer._target_"]
    for key in [*required, *(key for key in RULES if not key.startswith(OPEN_SECTIONS))]:
        if key not in values:
            raise InputError(f"The config has no {key}. Add it, as in refrl's own config files.")
    if in_sweep():
        values["out"] = HydraConfig.get().runtime.output_dir

    tree: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        reduce(lambda parent, section: parent.setdefault(section, {}), sections, tree)[name] = value
    config = OmegaConf.create(tree)
    _check_env(config)
    _check_buffer(config)
    OmegaConf.set_struct(config, True)
    OmegaConf.set_readonly(config, True)
    return config


def task_label(config: DictConfig) -> str:
    return "+".join(config.env.tasks) or config.env.id


def in_sweep() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


def plain(config: Container) -> Any:
    return OmegaConf.to_container(config)


def flatten(section: Any, prefix: str = "") -> dict[str, Any]:
    """Nested plain values by dotted key. A key that has a rule is never taken apart."""
    flat = {}
    for name, value in section.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and value and key not in RULES:
            flat.update(flatten(value, f"{key}."))
        else:
            flat[key] = value
    return flat


def experiment(config: dict[str, Any]) -> dict[str, Any]:
    """The values that define what is being run, by dotted key."""
    return {key: value for key, value in flatten(config).items() if not key.startswith(INCIDENTAL)}


def unknown_key(key: str) -> str:
    if key in RULES:
        return f"{key} does not apply to the chosen {key.split('.')[0]}. --help lists its keys."
    hint = did_you_mean(key, [*RULES, "agent", "buffer", "env", "preset"])
    return f"{key} is not a config key.{hint} --help lists the keys."


def tuned_file() -> Path | None:
    """The file of tuned settings that Hydra found for this agent and env, if it found one."""
    if not HydraConfig.initialized():
        return None
    runtime = HydraConfig.get().runtime
    choice = runtime.choices.get("tuned")
    folders = [Path(s.path, "tuned") for s in runtime.config_sources if s.schema == "file"]
    found = [file for folder in folders if (file := folder / f"{choice}.yaml").is_file()]
    if not found and choice not in (None, "none", "{agent}/{env}".format(**runtime.choices)):
        raise InputError(f"There is no tuned/{choice}.yaml. Write tuned=AGENT/ENV, or tuned=none.")
    return found[0] if found else None


def _apply_rules(values: dict[str, Any]) -> dict[str, Any]:
    for key, value in values.items():
        if key not in RULES and not key.startswith(OPEN_SECTIONS):
            raise InputError(unknown_key(key))
        if key in RULES and not RULES[key].accepts(value):
            typed = value if isinstance(value, str) else json.dumps(value, default=str)
            raise InputError(f"{key}={typed} is not valid. It must be {RULES[key].wanted}.")
    return {key: RULES[key].convert(v) if key in RULES else v for key, v in values.items()}


def _check_env(config: DictConfig) -> None:
    env = config.env
    if env.name == "custom" and env.id is None:
        raise InputError("env=custom needs env.id=module:Name, to say which env to make.")
    if env.name not in ("custom", env.id):
        fix = f"env=custom env.id={env.id}" if ":" in str(env.id) else f"env={env.id}"
        raise InputError(
            f"env.id={env.id} needs env=custom, or it would run with the settings of {env.name}. "
            f"Write {fix}"
        )
    if env.name == "multitask" and len(set(env.tasks)) < max(2, len(env.tasks)):
        raise InputError("env=multitask needs env.tasks=[a,b], with two or more distinct tasks.")
    if env.tasks and env.name != "multitask":
        raise InputError("env.tasks needs env=multitask.")
    for id in env.tasks or [env.id]:
        check_id(id)
    reserved = {"return", "length", "episodes", "updates", "value", "entropy", "temperature"}
    reserved |= {"kl", "clip_fraction", "explained_variance", "lr", "video"}
    if taken := sorted(reserved.intersection(config.log.info_keys)):
        raise InputError(
            f"log.info_keys has {taken[0]}, which would hide refrl's own metric of that name. "
            "Rename it in the env's info."
        )


def _check_buffer(config: DictConfig) -> None:
    agent, buffer = config.agent, config.buffer
    if buffer.name not in agent._buffers_:
        pairs = " or ".join(f"buffer={name}" for name in agent._buffers_)
        raise InputError(
            f"agent={agent.name} does not work with buffer={buffer.name}. Use it with {pairs}. "
            "sac and td3 take replay, per or lap; tdmpc2 sequence, per or lap; and ppo rollout."
        )
    if config.offline and not buffer.get("load"):
        raise InputError(
            "offline=true learns from saved experience. Give buffer.load=FILE. ppo cannot."
        )
    if save := buffer.get("save"):
        path = Path(save).expanduser().absolute()
        folder = next(parent for parent in path.parents if parent.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"buffer.save={save} cannot be written. Name a file that can be.")
