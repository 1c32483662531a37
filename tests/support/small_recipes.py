"""Overrides that cut each of the modern agents down to a run of about a second."""

_BOTH = "agent.actor_network.{0}", "agent.critic_network.{0}"
_PLAIN = [x.format("hidden=[8]") for x in _BOTH]
_WIDE = [x.format("width=8") for x in _BOTH]
_DELAYED = ["agent.updates_per_step=1", "agent.policy_delay=2"]
NETWORKS = {
    "droq": [*_PLAIN, *_DELAYED],
    "redq": [*_PLAIN, "agent.num_critics=3", *_DELAYED],
    "crossq": _PLAIN,
    "simba": _WIDE,
    "simbav2": _WIDE,
    "xqc": _PLAIN,
    "flashsac": _WIDE,
    "fasttd3": _PLAIN,
    "fastsac": _PLAIN,
    "ppo_rsl": ["agent.hidden=[8]"],
}


def small(name):
    short = ["steps=80", "schedule_steps=80", "log.every=20", "eval.every=20", "eval.episodes=1"]
    short += ["env.max_episode_steps=15", "env.num_envs=2", "agent.batch_size=8", "tuned=none"]
    start = ["agent.warmup_steps=50", "agent.learning_starts=50", "agent.updates_per_step=0.5"]
    start = ["buffer.length=8"] if name == "ppo_rsl" else start
    return [f"agent={name}", *short, *NETWORKS[name], *start]
