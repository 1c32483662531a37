"""Resolves and checks a composed config. It does not import torch, so that it answers quickly."""

import json
from contextlib import suppress
from functools import reduce
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import Container, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from refrl.envs.names import check_id, known_ids
from refrl.errors import InputError, did_you_mean
from refrl.runner.settings.collector import check_collector
from refrl.runner.settings.launch import CONFIG_FOLDER, chosen, in_sweep
from refrl.runner.settings.rules import COUNT, RULES, Rule, either, whole

GROUPS = ("agent", "buffer", "env", "collector")
# These sections go to a constructor, which decides what keys they may have.
OPEN_SECTIONS = ("agent.", "buffer.")
# These change how a run is carried out or reported, and leave it the same experiment.
INCIDENTAL = (
    *("out", "steps", "device", "compile", "cuda_graphs", "threads", "profile"),
    *("wandb.", "collector."),
    *("eval.every", "eval.video", "log.every", "checkpoint.", "buffer.device", "buffer.save"),
)
# Stored runs and users' config files may lack these keys. Each then has the value given here.
OPTIONAL = {
    "paper": None,
    "schedule_steps": None,
    "agent.learning_starts": None,
    "agent.update_after_episodes": False,
    "agent.bootstrap_time_limits": True,
    "agent.advantage_scope": "minibatch",
    "agent.unit_norm_init": False,
    "agent.min_obs_std": 0.0,
    "agent.glorot_init": False,
    "env.clip_actions": True,
}
# Under this key, a file of settings gives the values that it had in an earlier release.
EARLIER = "_earlier_"
# These belong to a sweep as a whole, and are no part of any run's config.
SWEEP_RULES = {
    "launcher.jobs": either(COUNT, "auto"),
    "sweep.trials": COUNT,
    "sweep.seed": whole(0),
}


def checked(composed: DictConfig) -> DictConfig:
    """A resolved, read-only copy in which every value has its proper type."""
    composed = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != EARLIER])
    # What was written out is checked first, as a mistake there spoils what is computed from it.
    _apply_rules({k: v for k, v in flatten(plain(composed)).items() if "${" not in str(v)})
    try:
        resolved = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key} has no value: {str(error).splitlines()[0]}") from None
    values = {k: v for k, v in _apply_rules(flatten(resolved)).items() if k not in SWEEP_RULES}
    values |= {
        k: v for k, v in OPTIONAL.items() if not (k in values or k.startswith(OPEN_SECTIONS))
    }
    required = ["agent.name", "agent._target_", "agent._buffers_", "buffer.name", "buffer._target_"]
    for key in [*required, *(key for key in RULES if not key.startswith(OPEN_SECTIONS))]:
        if key not in values or (key in required and values[key] is None):
            raise InputError(f"The config has no {key}. Add it, as in refrl's own config files.")
    if in_sweep():
        values["out"] = HydraConfig.get().runtime.output_dir

    tree: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        reduce(lambda parent, section: parent.setdefault(section, {}), sections, tree)[name] = value
    config = OmegaConf.create(tree)
    _check_names(config)
    _check_paper(config)
    _check_env(config)
    _check_buffer(config)
    check_collector(config)
    if "length" in config.buffer:  # The capacity decides, if it was given directly.
        config.buffer.length = -(-config.buffer.capacity // config.env.num_envs)
    OmegaConf.set_struct(config, True)
    OmegaConf.set_readonly(config, True)
    return config


def sweep_settings(composed: DictConfig) -> dict[str, Any]:
    """The checked values of those of SWEEP_RULES that are set."""
    sections = OmegaConf.masked_copy(composed, ["launcher", "sweep"])
    return _apply_rules(flatten(plain(sections)))


def task_label(config: DictConfig) -> str:
    return "+".join(config.env.tasks) or config.env.id


def plain(config: Container) -> Any:
    return OmegaConf.to_container(config)


def flatten(section: Any, prefix: str = "") -> dict[str, Any]:
    """Nested plain values by dotted key. A key that has a rule is never taken apart."""
    flat = {}
    for name, value in section.items():
        key = f"{prefix}{name}"
        if "." in str(name):
            raise InputError(
                f"A config file has the dotted key {name}. Nest it, a level to a line."
            )
        if isinstance(value, dict) and value and key not in RULES:
            flat.update(flatten(value, f"{key}."))
        else:
            flat[key] = value
    return flat


def experiment(config: dict[str, Any]) -> dict[str, Any]:
    """The values that define what is being run, by dotted key."""
    return defining(flatten(config))


def defining(values: dict[str, Any]) -> dict[str, Any]:
    """As `experiment`, of values that are already by dotted key."""
    return {k: v for k, v in without_implied(values).items() if not k.startswith(INCIDENTAL)}


def without_implied(values: dict[str, Any]) -> dict[str, Any]:
    """Drop each `OPTIONAL` key that says no more than its absence would."""
    return {k: v for k, v in values.items() if k not in OPTIONAL or v != OPTIONAL[k]}


def unknown_key(key: str) -> str:
    if key in SWEEP_RULES:
        return f"{key} needs a choice of {key.split('.')[0]}=NAME. --help lists the choices."
    if key in RULES:
        return f"{key} does not apply to the chosen {key.split('.')[0]}. --help lists its keys."
    if key in (*GROUPS, "launcher", "sweep"):
        return f"A config file chooses its {key} with `defaults: [override /{key}: NAME]`."
    if chosen(group := key.split(".")[0]) and group not in (*GROUPS, "launcher", "sweep"):
        return (
            f"The keys of {group}/{chosen(group)}.yaml landed under `{group}`. Make its first "
            "line `# @package _global_`."
        )
    hint = did_you_mean(key, [*RULES, *SWEEP_RULES, *GROUPS, "preset", "launcher", "sweep"])
    return f"{key} is not a config key.{hint} --help lists the keys."


def _apply_rules(values: dict[str, Any]) -> dict[str, Any]:
    rules = RULES | SWEEP_RULES
    values = {k: _unquoted(v, rules[k]) if k in rules else v for k, v in values.items()}
    for key, value in values.items():
        if key not in rules and not key.startswith(OPEN_SECTIONS):
            raise InputError(unknown_key(key))
        if key in rules and not rules[key].accepts(value):
            typed = json.dumps(value, default=str)
            if isinstance(value, str) and value.lower() not in ("true", "false", "null"):
                typed = value
            raise InputError(f"{key}={typed} is not valid. It must be {rules[key].wanted}.")
    return {key: rules[key].convert(v) if key in rules else v for key, v in values.items()}


def _unquoted(value: Any, rule: Rule) -> Any:
    """A number, if one is wanted and it came as text."""
    if isinstance(value, str) and not rule.accepts(value):
        with suppress(ValueError):
            number = int(value) if value.isdigit() else float(value)
            return number if rule.accepts(number) else value
    return value


def _check_paper(config: DictConfig) -> None:
    """Another of our agents would train with some of the paper's settings, under its name."""
    name = config.agent.name
    meant = config.agent.get("_settings_for_", name)
    if meant != name and (CONFIG_FOLDER / "agent" / f"{name}.yaml").is_file():
        raise InputError(
            f"paper={config.paper} has settings for agent={meant}, not agent={name}. "
            "Leave one of the two out."
        )


def _check_names(config: DictConfig) -> None:
    """A name only labels what was chosen, so changing it would mislabel the run."""
    for group in GROUPS:
        choice, name = chosen(group), config[group].name
        ours = (CONFIG_FOLDER / group / f"{choice}.yaml").is_file() or choice in known_ids()
        if ours and name != choice:
            raise InputError(f"{group}.name={name} only relabels {choice}. Write {group}={name}")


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
    reserved |= {"kl", "clip_fraction", "explained_variance", "lr", "q_scale", "video"}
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
