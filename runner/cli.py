"""Starts Hydra, and turns the mistakes it reports into short messages."""

import functools
import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from refrl.envs.names import DMC_TASKS, check_id, known_ids
from refrl.errors import InputError, RefrlError, did_you_mean
from refrl.runner.config import INCIDENTAL, unknown_key
from refrl.runner.launch import CONFIG_FOLDER, in_sweep, job_name


def run_command(task: Callable[[DictConfig], Any]) -> None:
    """Run `task` on the config that the command line composes, or on each of a sweep's."""
    prepare_hydra(sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors instead of printing them.
    started = False

    @functools.wraps(task)
    def job(config: DictConfig) -> Any:
        nonlocal started
        started = True
        try:
            return task(config)
        except RefrlError as error:
            if in_sweep():
                raise  # Hydra goes on to the other jobs, and then raises it again.
            sys.exit(f"Error: {error}")

    try:
        hydra.main(str(CONFIG_FOLDER), "config", version_base="1.3")(job)()
    except RefrlError as error:
        sys.exit(f"Error: {error}")
    except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
        if started:  # It then comes from the user's own code, which keeps its traceback.
            raise
        sys.exit(f"Error: {explain(error)}")


def prepare_hydra(overrides: list[str]) -> None:
    """Register the resolvers that the configs use, and every env id as a choice of `env`."""
    resolvers: dict[str, Callable[..., Any]] = {
        "if": lambda condition, yes, no: yes if condition else no,
        "either": lambda value, fallback: fallback if value is None else value,
        "count": lambda items: max(1, len(items)) if OmegaConf.is_list(items) else 1,
        "if_dmc": lambda id, tasks, yes, no: yes if set(tasks or [id]) <= set(DMC_TASKS) else no,
        "job_name": lambda job_overrides: job_name(job_overrides, _unswept_incidentals(overrides)),
        "product": lambda *numbers: prod(_numbers(numbers)),
        "max": lambda *numbers: max(_numbers(numbers)),
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(f"refrl.{name}", resolver, replace=True)
    # Hydra slows down with each choice, so of DeepMind Control's many only the named ones count.
    named = set(re.split(r"[=,'\" ]", " ".join(overrides)))
    for name in (name for name in known_ids() if name in named or name not in DMC_TASKS):
        group, _, option = f"env/{name}".rpartition("/")
        ConfigStore.instance().store(option, {"name": name}, group, package="env")


def continue_command(folder: Path) -> str:
    """The command line that was typed, with the `out` that makes it continue this run."""
    out = HydraConfig.get().sweep.dir if in_sweep() else str(folder)
    quoted = (
        out if re.fullmatch(r"[\w./-]+", out, re.ASCII) else json.dumps(out, ensure_ascii=False)
    )
    program, *arguments = sys.argv
    start = ["python", program] if program.endswith(".py") else [Path(program).name]
    arguments = [argument for argument in arguments if not argument.startswith("out=")]
    # Hydra wants its overrides side by side.
    place = next((i for i, a in enumerate(arguments) if "=" in a and a[0] != "-"), len(arguments))
    return shlex.join([*start, *arguments[:place], f"out={quoted}", *arguments[place:]])


def explain(error: Exception) -> str:
    """Hydra's complaint, in terms of what the user typed."""
    text = str(error)
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        if (name := error.missing_cfg_file.removeprefix("env/")) != error.missing_cfg_file:
            try:
                check_id(name)
            except InputError as unknown:
                return str(unknown)
            return f"Write env=custom env.id={name}"
        group, _, choice = error.missing_cfg_file.rpartition("/")
        if error.options:
            hint = did_you_mean(choice, error.options)
            return f"{group}={choice} is unknown.{hint} The choices are {', '.join(error.options)}."
    if override := re.match(r"Could not override '([^']+)'", text):
        if override[1].startswith("env.kwargs."):
            return f"Write a new argument of the env with a plus: +{override[1]}=VALUE"
        return unknown_key(override[1])
    if isinstance(error, YAMLError | UnicodeDecodeError):
        return f"A config file is not valid YAML in UTF-8. Mend it, or save it as UTF-8.\n{text}"
    lines = [line for line in text.splitlines() if line.strip() and "https://" not in line]
    cause = [] if error.__cause__ is None else str(error.__cause__).splitlines()[:1]
    return "\n".join([*dict.fromkeys([*lines[:4], *cause]), "Write key=value. See --help."])


def _unswept_incidentals(arguments: list[str]) -> set[str]:
    """The keys that stay out of a job's name, so that changing them continues the same jobs."""
    incidental = [argument for argument in arguments if argument.startswith(INCIDENTAL)]
    parsed = OverridesParser.create().parse_overrides([a for a in incidental if "=" in a])
    return {override.key_or_group for override in parsed if not override.is_sweep_override()}


def _numbers(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not all(isinstance(value, int | float) for value in values):
        raise InputError(f"it is computed from {values}, which must all be numbers")
    return values
