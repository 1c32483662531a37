"""What each config key accepts. Outside `agent` and `buffer`, a key not listed here is unknown."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from refrl.envs.names import BACKENDS


class Rule(NamedTuple):
    wanted: str  # Completes "It must be ...".
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value


def number(
    wanted: str, test: Callable[[float], bool], convert: Callable[[Any], Any] = float
) -> Rule:
    return Rule(wanted, lambda x: type(x) in (int, float) and math.isfinite(x) and test(x), convert)


def whole(least: int) -> Rule:
    return number(f"a whole number of at least {least}", lambda x: x >= least and x % 1 == 0, int)


def one_of(*options: Any) -> Rule:
    wanted = " or ".join(str(option).lower() for option in options)
    return Rule(wanted, lambda x: any(x == o and type(x) is type(o) for o in options))


def either(rule: Rule, special: str | None) -> Rule:
    return Rule(
        f"{rule.wanted}, or {special or 'null'}",
        lambda x: x == special or rule.accepts(x),
        lambda x: x if x == special else rule.convert(x),
    )


def list_of(rule: Rule, example: str, or_single: bool = False) -> Rule:
    def items(value: Any) -> Any:
        return [value] if or_single and not isinstance(value, list) else value

    return Rule(
        f"a list such as {example}",
        lambda x: isinstance(items(x), list) and all(map(rule.accepts, items(x))),
        lambda x: [rule.convert(item) for item in items(x)],
    )


FLAG = one_of(True, False)
TEXT = Rule(
    "text, in quotes if it looks like a number", lambda x: type(x) in (str, int) and x != "", str
)
COUNT = whole(1)
REAL = number("a number", lambda x: True)
POSITIVE = number("a number above 0", lambda x: x > 0)
NON_NEGATIVE = number("a number of at least 0", lambda x: x >= 0)
FRACTION = number("a number from 0 to 1", lambda x: 0 <= x <= 1)
DEVICE = Rule(
    "auto, cpu, cuda or cuda:N", lambda x: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(x)))
)
ADDRESS = Rule("HOST:PORT or auto", lambda x: bool(re.fullmatch(r"auto|\S+:\d{1,5}", str(x))))
WIDTHS = list_of(COUNT, "[256,256]")
BACKEND = one_of(*BACKENDS)

RULES: dict[str, Rule] = {
    "steps": COUNT,
    "schedule_steps": either(COUNT, None),
    "paper": either(TEXT, None),
    "seed": whole(0),
    "out": either(TEXT, None),
    "init_from": either(TEXT, None),
    "offline": FLAG,
    "device": DEVICE,
    "compile": one_of("auto", True, False),
    "cuda_graphs": FLAG,
    "precision": one_of("fp32", "tf32", "bf16"),
    "profile": FLAG,
    "threads": either(COUNT, "auto"),
    "collector.name": one_of("local", "ray"),
    "collector.workers": either(COUNT, None),
    "collector.address": either(ADDRESS, None),
    "collector.cpus_per_worker": either(POSITIVE, None),
    "collector.min_trajectories": either(COUNT, None),
    "collector.min_transitions": either(COUNT, None),
    "collector.max_lag": either(whole(0), None),
    "collector.timeout": either(POSITIVE, None),
    "collector.ship": either(list_of(TEXT, "[assets,tools.py]", or_single=True), None),
    "env.name": TEXT,
    "env.id": either(TEXT, None),
    "env.tasks": list_of(TEXT, "[Hopper-v5,Ant-v5]"),
    "env.kwargs": Rule("a mapping, such as +env.kwargs.size=5", lambda x: isinstance(x, dict)),
    "env.wrappers": list_of(
        Rule("a wrapper", lambda x: isinstance(x, str | dict)), "[module:Name]", or_single=True
    ),
    "env.num_envs": COUNT,
    "env.backend": BACKEND,
    "env.obs": one_of("state", "pixels"),
    "env.image_size": COUNT,
    "env.history": COUNT,
    "env.action_repeat": COUNT,
    "env.max_episode_steps": either(COUNT, None),
    "env.clip_actions": FLAG,
    "eval.every": COUNT,
    "eval.episodes": COUNT,
    "eval.deterministic": FLAG,
    "eval.num_envs": COUNT,
    "eval.backend": BACKEND,
    "eval.max_steps": COUNT,
    "eval.video": FLAG,
    "log.every": COUNT,
    "log.info_keys": list_of(TEXT, "[success]", or_single=True),
    "checkpoint.every": COUNT,
    "checkpoint.buffer": FLAG,
    "wandb.mode": one_of("auto", "online", "offline", "disabled"),
    "wandb.project": TEXT,
    "wandb.entity": either(TEXT, None),
    "wandb.group": either(TEXT, None),
    "wandb.name": either(TEXT, None),
    "wandb.tags": list_of(TEXT, "[baseline,small]", or_single=True),
    "buffer.capacity": COUNT,
    "buffer.length": COUNT,
    "buffer.n_step": COUNT,
    "buffer.device": DEVICE,
    "buffer.save": either(TEXT, None),
    "buffer.load": list_of(TEXT, "[a.pt,b.pt]", or_single=True),
    "buffer.rank_based": FLAG,
    "buffer.alpha": FRACTION,
    "buffer.beta": FRACTION,
    "buffer.min_priority": POSITIVE,
    "buffer.max_priority": either(POSITIVE, None),
    "buffer.sort_every": COUNT,
    "agent.gamma": either(FRACTION, None),
    "agent.lr": POSITIVE,
    "agent.batch_size": either(COUNT, None),
    "agent.hidden": either(WIDTHS, None),
    "agent.activation": TEXT,
    "agent.layer_norm": FLAG,
    "agent.image_channels": COUNT,
    "agent.image_features": COUNT,
    "agent.image_shift": whole(0),
    "agent.tau": number("a number above 0 and up to 1", lambda x: 0 < x <= 1),
    "agent.warmup_steps": either(whole(0), None),
    "agent.learning_starts": either(whole(0), None),
    "agent.updates_per_step": POSITIVE,
    "agent.update_after_episodes": FLAG,
    "agent.num_critics": either(COUNT, None),
    "agent.temperature": NON_NEGATIVE,
    "agent.learn_temperature": FLAG,
    "agent.target_entropy": either(REAL, None),
    "agent.exploration_noise": NON_NEGATIVE,
    "agent.target_noise": NON_NEGATIVE,
    "agent.target_noise_clip": NON_NEGATIVE,
    "agent.policy_delay": COUNT,
    "agent.gae_lambda": FRACTION,
    "agent.bootstrap_time_limits": FLAG,
    "agent.anneal_lr": FLAG,
    "agent.adam_eps": POSITIVE,
    "agent.epochs": COUNT,
    "agent.clip_range": POSITIVE,
    "agent.value_clip_range": either(POSITIVE, None),
    "agent.value_coef": NON_NEGATIVE,
    "agent.entropy_coef": NON_NEGATIVE,
    "agent.max_grad_norm": either(POSITIVE, None),
    "agent.target_kl": either(POSITIVE, None),
    "agent.normalize_advantage": FLAG,
    "agent.advantage_scope": one_of("minibatch", "rollout"),
    "agent.normalize_obs": FLAG,
    "agent.normalize_reward": FLAG,
    "agent.normalized_clip": POSITIVE,
    "agent.min_obs_std": NON_NEGATIVE,
    "agent.glorot_init": FLAG,
    "agent.orthogonal": FLAG,
    "agent.unit_norm_init": FLAG,
    "agent.initial_log_std": REAL,
    "agent.value_chunk_size": either(COUNT, None),
    "agent.model_size": one_of(1, 5, 19, 48, 317),
    "agent.encoder_hidden": either(WIDTHS, None),
    "agent.latent_size": either(COUNT, None),
    "agent.task_embedding_size": COUNT,
    "agent.episodic": FLAG,
    "agent.dropout": number("a number from 0 to below 1", lambda x: 0 <= x < 1),
    "agent.horizon": COUNT,
    "agent.encoder_lr_scale": POSITIVE,
    "agent.rho": FRACTION,
    "agent.consistency_coef": NON_NEGATIVE,
    "agent.reward_coef": NON_NEGATIVE,
    "agent.termination_coef": NON_NEGATIVE,
    "agent.plan": FLAG,
    "agent.iterations": either(COUNT, None),
    "agent.samples": COUNT,
    "agent.prior_samples": whole(0),
    "agent.elites": COUNT,
    "agent.plan_temperature": NON_NEGATIVE,
    "agent.min_std": NON_NEGATIVE,
    "agent.max_std": POSITIVE,
}
