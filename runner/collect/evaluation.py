"""Scores an agent on envs of its own, leaving training's state and random streams alone."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from refrl.agents.base import Agent, Mode
from refrl.envs.base import TensorEnv
from refrl.randomness import RandomStream, derive_seed, separate_globals
from refrl.runner.collect.collector import next_state
from refrl.runner.collect.episodes import Episode, EpisodeTracker, episode_metrics
from refrl.runner.collect.meters import Means
from refrl.runner.collect.video import VideoWriter
from refrl.runner.console import warn

MOST_UNREAD = 50  # Decisions.


@dataclass
class Evaluator:
    env: TensorEnv
    episodes: int  # Of each task.
    deterministic: bool
    seed: int
    action_repeat: int = 1
    info_keys: Sequence[str] = ()
    max_steps: float = math.inf  # For an episode of an env that has no time limit.
    each_step: Callable[[], None] = lambda: None  # It may raise, to abandon the evaluation.

    def evaluate(self, agent: Agent, step: int, video: Path | None = None) -> dict[str, float]:
        """Means over fresh episodes, which depend on the seed and on `step` alone."""
        with (
            separate_globals(derive_seed(self.seed, "evaluation globals", step)),
            ExitStack() as stack,
        ):
            film = None
            if video is not None:
                film = stack.enter_context(closing(VideoWriter(video, self.env.render_fps))).add
            episodes = self.play(agent, step, film)
        means = Means()
        for env, episode in episodes:
            means.add(episode_metrics(episode, "eval", self.env.task_names.get(env)))
        return means.take()

    def play(
        self, agent: Agent, step: int, film: Callable[[np.ndarray], None] | None = None
    ) -> list[tuple[int, Episode]]:
        """Each env plays a fixed share. Taking the first to finish would favour short episodes."""
        modes = {module: module.training for module in agent.modules()}
        try:
            return self._play(agent.eval(), step, film)
        finally:
            agent.train(modes[agent])
            for module, mode in modes.items():
                module.training = mode

    def _play(
        self, agent: Agent, step: int, film: Callable[[np.ndarray], None] | None
    ) -> list[tuple[int, Episode]]:
        env, count = self.env, self.env.num_envs
        copies = count // len(env.simulators())
        owed = np.resize((self.episodes + np.arange(copies)[::-1]) // copies, count)
        mode: Mode = "greedy" if self.deterministic else "sample"
        random = RandomStream(derive_seed(self.seed, "evaluation actions", step))
        episodes: list[tuple[int, Episode]] = []
        restarts: list[int] = []
        on_host = env.device.type == "cpu"
        stride = 1 if on_host or film else self._steps_between_reads()
        while owed.any():  # Once, unless an episode is cut: its env then waits for a reset of all.
            obs = env.reset(derive_seed(self.seed, "evaluation", step, *restarts))
            restarts = [len(episodes) + 1]
            state = agent.initial_state(count)
            tracker = EpisodeTracker(count, self.action_repeat, self.info_keys)
            playing = owed > 0
            while playing.any():
                self.each_step()
                if film:
                    film(env.render())
                decision = agent.act(obs, state, mode, random)
                outcome = env.step(decision.action)
                if on_host:
                    tracker.record(obs, outcome, step)
                else:
                    tracker._put(tracker._packed(obs, outcome), step)
                obs, state = outcome.obs, next_state(agent, decision, outcome)
                if tracker.queued < stride:
                    continue
                ended, cut = tracker.drain("evaluation env"), self._cut(tracker, playing)
                for index, episode in ended + cut:
                    film = None if index == 0 else film  # The video shows one episode.
                    if playing[index]:
                        episodes.append((index, episode))
                        owed[index] -= 1
                        playing[index] = owed[index] > 0 and index not in dict(cut)
        return episodes

    def _steps_between_reads(self) -> int:
        """A read waits for the GPU. Steps past the last episode that counts change no result."""
        if self.env.max_episode_steps is None or not all(
            simulator.steps_on_device for simulator in self.env.simulators()
        ):
            return 1
        return min(MOST_UNREAD, -(-self.env.max_episode_steps // self.action_repeat))

    def _cut(self, tracker: EpisodeTracker, playing: np.ndarray) -> list[tuple[int, Episode]]:
        if self.env.max_episode_steps is not None:
            return []
        endless = (playing & (tracker.running[:, 1] >= self.max_steps)).nonzero()[0].tolist()
        if endless:
            warn(
                f"An evaluation episode was cut at eval.max_steps={self.max_steps}, as the env has "
                "no time limit. Set one with env.max_episode_steps."
            )
        return [(index, tracker.close(index)) for index in endless]
