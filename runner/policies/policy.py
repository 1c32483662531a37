"""`policy.pt`: all that acting needs, and the policy that it loads as."""

from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from omegaconf import DictConfig

from refrl._masks import checked_mask, choices_of
from refrl._remembering import restore
from refrl.agents.base import Agent, Mode
from refrl.envs._masking import MaskInObservation
from refrl.envs._privileged import dropped, without
from refrl.envs._statistics import Statistics, WrapperStatistics, of_observations, of_task
from refrl.envs.actions import ActionCodec
from refrl.envs.base import TensorEnv
from refrl.envs.build import _wrapped
from refrl.envs.history import push_history, start_history
from refrl.envs.multitask import shared_spaces, tagged
from refrl.envs.observations import ObservationCodec, padded_space
from refrl.envs.spaces import build_space, describe_space
from refrl.errors import InputError
from refrl.files import FileFormat
from refrl.nested import Nest, leaves, map_leaves, where_rows
from refrl.randomness import RandomStream
from refrl.runner.console import warn
from refrl.runner.parts.build import build_agent, describe_tasks
from refrl.runner.policies._trust import check_agent, check_wrappers
from refrl.runner.policies.batches import split_batch, stack_batch
from refrl.runner.settings.config import plain

POLICY = FileFormat("refrl policy", 2)


def save_policy(path: Path, agent: Agent, env: TensorEnv, config: DictConfig, step: int) -> None:
    """A released name, which refrl itself does not call."""
    POLICY.save(path, policy_contents(agent, env, config, step))


def policy_contents(agent: Agent, env: TensorEnv, config: DictConfig, step: int) -> dict[str, Any]:
    raw_spaces = [
        {
            "observation": describe_space(simulator.raw_observation_space),
            "action": describe_space(simulator.raw_action_space),
        }
        for simulator in env.simulators()
    ]
    return {
        "step": step,
        "config": plain(config),
        "tasks": describe_tasks(env, config.env.action_repeat),
        "spaces": raw_spaces,
        "weights": agent.policy_state_dict(),
        "attributes": agent._policy_attributes(),
        "agent_class": agent._config_target,
        "privileged_keys": list(env.privileged_keys),
        "text_keys": list(env.simulators()[0]._text_keys),
        "statistics": env._statistics(),
    }


def load_policy(
    run: str | Path,
    *,
    best: bool = False,
    task: str | None = None,
    deterministic: bool = True,
    seed: int = 0,
    untrusted: bool = False,
) -> "Policy":
    """The last or the `best` policy of a run's folder, or that of a policy file.

    `task` picks one of a multi-task run's, and `seed` serves a policy that samples or plans. This
    imports the module of the agent that the file names, and no env. With `untrusted`, it must be
    refrl's own.
    """
    saved = SavedPolicy(run, best, untrusted)
    for name in of_observations(saved._statistics):
        warn(
            f"This policy was trained behind {name}, and takes what that gives. "
            "policy.wrap(env) applies the run's wrappers, with the statistics of training."
        )
    mode: Mode = "greedy" if deterministic else "sample"
    return Policy(saved, saved.task_index(task), mode, RandomStream(seed))


class SavedPolicy:
    """An opened policy file: its agent on the CPU, and each task's spaces."""

    def __init__(self, run: str | Path, best: bool = False, untrusted: bool = False) -> None:
        self.path = _policy_file(Path(run).expanduser(), best)
        self.contents = contents = _migrated(POLICY.load(self.path))
        self.untrusted = untrusted
        self.privileged_keys: list[str] = contents["privileged_keys"]
        self.config: dict[str, Any] = contents["config"]
        self.history: int = self.config["env"]["history"]
        self.clip_actions: bool = self.config["env"].get("clip_actions", True)
        self._mask_key: str | None = self.config["agent"].get("action_mask")
        self._read_as = self.config["env"].get("read_as", "auto")
        self._statistics: Statistics = contents.get("statistics", {})
        given = [build_space(pair["observation"]) for pair in contents["spaces"]]
        self.observation_spaces = [without(space, self.privileged_keys) for space in given]
        self.action_spaces = [build_space(pair["action"]) for pair in contents["spaces"]]

        observations = [ObservationCodec(space, self._read_as).space for space in given]
        actions = [ActionCodec(space).space for space in self.action_spaces]
        self.multitask = len(observations) > 1
        frame, chosen = (
            shared_spaces(observations, actions)
            if self.multitask
            else (observations[0], actions[0])
        )
        # The agent's space has the privileged keys too, if its critic was given them.
        self._agent_space = padded_space(frame, (self.history,)) if self.history > 1 else frame
        # `frame_space` is one observation as the policy sees it, before any history.
        self.frame_space = without(frame, self.privileged_keys)
        self.seen_space = without(self._agent_space, self.privileged_keys)
        self.agent = self._restore_agent(chosen)

    def task_index(self, task: str | None) -> int:
        names = self.config["env"]["tasks"]
        if not names and task in (None, self.config["env"]["id"]):
            return 0
        if task not in names:
            options = f"one of {names}" if names else "left out"
            raise InputError(f"The task must be {options} for {self.path}, not {task}.")
        return names.index(task)

    def _restore_agent(self, action_space: spaces.Space[Any]) -> Agent:
        contents, target = self.contents, self.contents["agent_class"]
        settings = self.config["agent"] | {"_target_": target, "_discrete_target_": target}
        check_agent(settings, target, self.untrusted)
        with torch.random.fork_rng(devices=[]):
            agent = build_agent(
                *(settings, self._agent_space, action_space, 0),
                *(contents["tasks"], self.privileged_keys, self.config["offline"]),
            )
        needed = {name: value.shape for name, value in agent.policy_state_dict().items()}
        found = {name: value.shape for name, value in contents["weights"].items()}
        listed = tuple(f"{part}." for part in agent.policy_parts or ())
        own = [name for name in needed if listed and not f"{name}.".startswith(listed)]
        if lacking := [
            name for name in own if contents.get("from_version_1") and name not in found
        ]:
            warn(
                f"{self.path} is from before {lacking[0]} was saved in a policy file, so that has "
                "untrained weights. Continue the run by a step to write a whole one."
            )
        if {name: shape for name, shape in needed.items() if name not in lacking} != found:
            raise InputError(
                f"The weights in {self.path} do not fit {type(agent).__name__}, whose networks "
                "have changed. Load it with the code that trained it."
            )
        agent.load_state_dict(contents["weights"], strict=False)
        restore(agent, contents["attributes"])
        return agent.eval()


def _migrated(contents: dict[str, Any]) -> dict[str, Any]:
    """In today's form. A continued run may have carried its best policy over from version 1."""
    if contents.get("agent_class"):
        return contents
    observation, action = (build_space(contents["spaces"][0][k]) for k in ("observation", "action"))
    discrete = isinstance(ActionCodec(action).space, spaces.Discrete)
    keys = list(observation) if isinstance(observation, spaces.Dict) else []
    return {
        "from_version_1": True,
        "attributes": {},
        # If the env has this key and the file does not, it was dropped.
        "privileged_keys": ["critic"] if "policy" in keys and "critic" not in keys else [],
        **contents,
        "agent_class": _version_1_class(contents["config"]["agent"], discrete),
    }


def _version_1_class(settings: dict[str, Any], discrete: bool) -> str:
    return str((discrete and settings.get("_discrete_target_")) or settings["_target_"])


def _policy_file(run: Path, best: bool) -> Path:
    name = "best_policy.pt" if best else "policy.pt"
    if not run.is_dir():
        if not run.exists():
            raise InputError(f"There is no file or folder {run}. Give a run's folder.")
        if best and run.name != name:
            raise InputError(f"{run} is one policy. To take a run's best, give the run's folder.")
        return run
    if (run / name).exists():
        return run / name
    if (run / "config.yaml").exists():
        when = "an evaluation sets a record" if best else "the run saves a checkpoint"
        raise InputError(f"{run} has no {name}, which is written when {when}.")
    inner = sorted(file.parent for file in run.glob("*/policy.pt"))
    fix = f"Give one run's folder, such as {inner[0]}" if inner else "Give a run's folder."
    raise InputError(f"{run} is not a run: it has no {name}. {fix}")


class Policy:
    """Takes what an env or a vector env observes, and gives what its `step` takes."""

    def __init__(self, saved: SavedPolicy, task: int, mode: Mode, random: RandomStream) -> None:
        self.agent = saved.agent
        self.observation_space = saved.observation_spaces[task]
        self.action_space = saved.action_spaces[task]
        self._observations = ObservationCodec(self.observation_space, saved._read_as)
        self._actions = ActionCodec(self.action_space, saved.clip_actions)
        self._saved, self._task, self._mode, self._random = saved, task, mode, random
        self._remembers = saved.history > 1 or bool(leaves(self.agent.initial_state(1)))
        self.reset()

    def wrap(self, env: Any) -> Any:
        """`env` inside the run's `env.wrappers`, with their statistics fixed at training's.

        Any action mask is put into the observation.
        """
        wrappers = self._saved.config["env"]["wrappers"]
        check_wrappers("env.wrappers", wrappers, self._saved.untrusted)
        env = _wrapped(env, wrappers, "env.wrappers")
        statistics = of_task(self._saved._statistics, self._task)
        WrapperStatistics(env).freeze(statistics)
        return MaskInObservation(env, key) if (key := self._saved._mask_key) else env

    def reset(self, ended: Any = None) -> None:
        """Forget the observations and plan of every env, or of those where `ended` is true."""
        if ended is None:
            self._envs = 0
            self._stack: Nest = None
            self._state: Nest = None
            return
        mask = np.atleast_1d(ended)
        if mask.dtype != bool or mask.ndim != 1 or self._envs not in (0, len(mask)):
            raise InputError(
                "reset takes one bool for each env of the batch, such as terminated | truncated, "
                f"not {mask.dtype} of shape {mask.shape}."
            )
        if self._envs:
            rows = torch.tensor(mask.tolist())
            self._state = where_rows(rows, self.agent.initial_state(self._envs), self._state)
            if self._stack is not None:
                blank = map_leaves(torch.zeros_like, self._stack)
                self._stack = where_rows(rows, blank, self._stack)

    def __call__(self, observation: Any) -> Any:
        """One action for one observation, or a batch of them for a batch."""
        unseen = [*self._saved.privileged_keys, *self._saved.contents.get("text_keys", ())]
        observation = dropped(observation, unseen)
        batch = split_batch(self.observation_space, observation)
        if batch is None:
            return self._act([observation])[0]
        return stack_batch(self.action_space, self._act(batch))

    def _act(self, observations: list[Any]) -> list[Any]:
        envs, saved = len(observations), self._saved
        if self._envs not in (0, envs):
            raise InputError(
                f"This policy remembers the episodes of {self._envs} env(s), and was given {envs}. "
                "Call reset() before changing their number."
            )
        for observation in observations if saved._mask_key else ():
            if isinstance(observation, Mapping) and saved._mask_key in observation:
                checked_mask(observation[saved._mask_key], choices_of(self._actions.space))
        encoded = map(self._observations.encode, observations)
        obs = map_leaves(lambda *rows: torch.from_numpy(np.stack(rows)), *encoded)
        if not all(leaf.isfinite().all() for leaf in leaves(obs)):
            raise InputError("The observation holds a NaN or an infinity. Give finite values.")
        if saved.multitask:
            obs = tagged(obs, self._task, saved.frame_space)
        if saved.history > 1:
            obs = self._stack = (
                push_history(self._stack, obs) if self._envs else start_history(obs, saved.history)
            )
        state = self._state if self._envs else self.agent.initial_state(envs)
        action, self._state, _ = self.agent.act(obs, state, self._mode, self._random)
        self._envs = envs if self._remembers else 0
        if saved.multitask:
            action = action[:, : spaces.flatdim(self._actions.space)]
        action = map_leaves(lambda leaf: leaf.numpy(), action)
        return [self._actions.decode(map_leaves(itemgetter(i), action)) for i in range(envs)]
