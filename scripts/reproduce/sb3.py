"""Trains Stable-Baselines3 with a paper's preset, to tell our faults from a task's revision."""

import time
from importlib import metadata
from importlib.util import find_spec
from itertools import product
from statistics import fmean
from typing import Any

from refrl.errors import InputError, RefrlError
from refrl.runner.cli import HYDRA_ERRORS, compose, explain
from refrl.runner.config import checked, flatten, plain
from refrl.runner.console import say
from refrl.runner.interrupts import Interrupts, Stopped
from refrl.scripts.peers import build
from refrl.scripts.reproduce import results
from refrl.scripts.reproduce.papers import Paper
from refrl.scripts.reproduce.results import Result
from refrl.scripts.reproduce.training import Request

LABEL = "trainer=sb3"
PAPERS = ("sac_2018", "td3_2018", "td3_2020", "ppo_2017")
DEPARTURES = (
    "Stable-Baselines3 has the preset's settings as far as it offers them. Its SAC and TD3 do not "
    "learn during the random steps. Its PPO starts from orthogonal weights, standardizes "
    "advantages in each minibatch, and bootstraps at time limits."
)


def check_request(paper: Paper, request: Request) -> None:
    if find_spec("stable_baselines3") is None:
        raise InputError("--sb3 needs Stable-Baselines3: pip install stable-baselines3")
    if paper.name not in PAPERS:
        raise InputError(f"Stable-Baselines3 cannot run {paper.name}. It runs {', '.join(PAPERS)}.")
    if request.steps > paper.steps:
        raise InputError(f"--sb3 ends where the paper does. Give --steps {paper.steps} or fewer.")
    for task in request.tasks:
        if changed := results.changes(paper.name, task, flatten(_config(paper, request, task, 1))):
            raise InputError(f"--sb3 takes the preset as it is. Leave out {changed}.")


def run_sb3(paper: Paper, request: Request, known: list[Result]) -> tuple[int | None, list[str]]:
    """As `run_paper`, but one run after another, and one that is stopped starts over."""
    done = {result.key for result in known if result.reached >= request.steps}
    with Interrupts() as interrupts:
        for seed, task in product(request.seeds, request.tasks):
            if (paper.name, LABEL, task, seed) not in done and not interrupts.received:
                say(f"Stable-Baselines3: {paper.name}, {task}, seed {seed}")
                result = _train(_config(paper, request, task, seed), interrupts)
                results.write(request.results, results.gather(request.results, [], [result]))
    return interrupts.received, []


def _config(paper: Paper, request: Request, task: str, seed: int) -> dict[str, Any]:
    own = [f"paper={paper.name}", f"env={task}", f"seed={seed}", f"steps={request.steps}"]
    try:
        return plain(checked(compose([*request.overrides, *own])))
    except HYDRA_ERRORS as error:
        raise error if isinstance(error, RefrlError) else InputError(explain(error)) from None


def _train(config: dict[str, Any], interrupts: Interrupts) -> Result:
    from refrl.runner.fast_path import configure_torch
    from refrl.runner.provenance import provenance

    device = configure_torch(config["device"], config["threads"])
    model = build("stable_baselines3", config | {"device": str(device)})
    curve: dict[int, float] = {}
    started, status = time.monotonic(), "finished"

    def after_step(*_: Any) -> bool:
        interrupts.check()
        step, last = model.num_timesteps, model.num_timesteps >= config["steps"]
        if last or step % config["eval"]["every"] == 0:
            curve[step] = float(f"{_evaluate(model, config):.6g}")
            say(f"step {step:,} of {config['steps']:,}: eval return {curve[step]:,.1f}")
        return not last

    try:
        model.learn(config["schedule_steps"] or config["steps"], after_step)
    except Stopped:
        status = "unfinished"
    origin = results.origin(provenance(device) | {"seconds": time.monotonic() - started})
    origin["stable_baselines3"] = metadata.version("stable_baselines3")
    task, seed = config["env"]["id"], config["seed"]
    return Result(config["paper"], LABEL, task, seed, status, curve, origin)


def _evaluate(model: Any, config: dict[str, Any]) -> float:
    """The mean return of fresh episodes. It leaves the statistics of observations alone."""
    import gymnasium as gym

    from refrl.randomness import derive_seed

    normalizer, returns = model.get_vec_normalize_env(), []
    with gym.make(config["env"]["id"]) as env:
        for episode in range(config["eval"]["episodes"]):
            seed = derive_seed(config["seed"], "evaluation", model.num_timesteps, episode)
            obs, total, ended = env.reset(seed=seed)[0], 0.0, False
            while not ended:
                seen = normalizer.normalize_obs(obs) if normalizer else obs
                action = model.predict(seen, deterministic=config["eval"]["deterministic"])[0]
                obs, reward, terminated, truncated, _ = env.step(action)
                total, ended = total + float(reward), terminated or truncated
            returns.append(total)
    return fmean(returns)
