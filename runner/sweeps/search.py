"""A hyperparameter search: Optuna picks each trial's settings, and its jobs give the score."""

import json
import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

from hydra.core.override_parser.types import Override
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from refrl.errors import InputError, RefrlError
from refrl.files import replacing
from refrl.keys import COUNT, whole
from refrl.runner.console import say
from refrl.runner.settings.compose import HYDRA_ERRORS
from refrl.runner.settings.config import experiment, plain, sweep_settings
from refrl.runner.settings.launch import run_command_line
from refrl.runner.settings.rules import _applied
from refrl.runner.sweeps._study import PRUNED, Result, Study
from refrl.runner.sweeps._study import RepeatingSampler as RepeatingSampler
from refrl.runner.sweeps.jobs import Job, Outcome, Planner, checked_job, key_of
from refrl.runner.sweeps.launchers import Launcher
from refrl.runner.sweeps.tables import number, table

FORMAT_VERSION = 1
# A search ends if its first trials all fail without diverging, as the cause is then elsewhere.
FAILURES_TO_GIVE_UP = 3
# With more at once, the sampler would seldom have a score to learn from.
JOBS_AT_ONCE_ON_A_CLUSTER = 8


class Trial(NamedTuple):
    number: int
    settings: list[str]
    jobs: list[Job]  # One for each seed.

    @property
    def score(self) -> float | None:
        """The mean over all its seeds, and never over just those that survived."""
        scores = [job.outcome.score for job in self.jobs if job.outcome.score is not None]
        return fmean(scores) if len(scores) == len(self.jobs) else None

    @property
    def _result(self) -> Result:
        """One that fails scores worst, so that the sampler steers away from it."""
        statuses = {job.outcome.status for job in self.jobs}
        if PRUNED in statuses:
            return PRUNED
        if statuses & {"not run", "interrupted"}:
            return None
        return -math.inf if self.score is None else self.score


class EndSearch(Exception):
    """No new trial is to start."""


class Search:
    def __init__(
        self,
        master: DictConfig,
        context: HydraContext,
        overrides: list[Override],
        planner: Planner,
        launcher: Launcher,
    ) -> None:
        self.master, self.context, self.planner, self.launcher = master, context, planner, launcher
        swept = {o.key_or_group: o for o in overrides if o.is_sweep_override()}
        self.fixed = [str(o.input_line) for o in overrides if not o.is_sweep_override()]
        self.seeds = _seed_overrides(swept.pop("seed", None))
        self.space = sorted(str(o.input_line) for o in swept.values())
        if not self.space:
            raise InputError(
                "There is nothing to search. Name a space, as in sweep=sac, or give a range, such "
                "as 'agent.lr=tag(log,interval(1e-4,1e-2))'."
            )
        sweeper, settings = master.hydra.sweeper, sweep_settings(master)
        if sweeper.storage or sweeper.search_space or "seed" not in sweeper.sampler:
            raise InputError(
                "A search takes no hydra.sweeper.storage, search_space or grid sampler. It "
                "continues from its out, and its space is hydra.sweeper.params. For a grid, use -m."
            )
        self.sampler_seed = settings.get("sweep.seed", 1)
        self._count = settings.get("sweep.trials") or _applied(
            COUNT, "hydra.sweeper.n_trials", sweeper.n_trials
        )
        self._prunes = settings.get("sweep.prune", False)
        self.file = planner.folder / "search.json"
        self.tried = self._load()
        space = sorted(swept.values(), key=lambda override: str(override.input_line))
        self._study = Study(
            planner.folder / "search.log", master, space, self.sampler_seed, self.tried
        )
        self.trials: list[Trial] = []
        self.jobs: list[Job] = []
        self._open: list[Trial] = []  # Those whose jobs the launcher has.
        self._hopeless: set[int] = set()
        self._sizes: dict[int, int] = {}  # Of each trial's metrics, when they were last read.

    def run(self) -> None:
        """A new trial starts as soon as a place is free."""
        typical = Planner(self.planner.loader, self.master, self.planner.folder).plan(
            self.fixed, "", lambda _: ".typical"
        )
        known = deque(self._reopen(typical.config.steps if typical.config else 0))
        places = self.launcher.jobs_at_once([typical]) or JOBS_AT_ONCE_ON_A_CLUSTER
        most_open = _applied(whole(0), "hydra.sweeper.n_jobs", self.master.hydra.sweeper.n_jobs)
        most_open = most_open or math.inf
        with suppress(EndSearch):
            while self._open or len(self.trials) < self._count:
                has_room = self.launcher._unfinished < places and len(self._open) < most_open
                if has_room and len(self.trials) < self._count:
                    self._start(known.popleft() if known else self._new_trial())
                else:
                    self.launcher._wait()
                self._look_at_open_trials()
                self._check_may_go_on()
        while self.launcher._unfinished:
            self.launcher._wait()
        self._look_at_open_trials()

    def launch(self, batch: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        """Run trials with the given settings, as a launcher of Hydra's would run jobs."""
        trials = [self._trial(initial_job_idx + i + 1, [*lines]) for i, lines in enumerate(batch)]
        self.trials += trials
        self.jobs += (jobs := [job for trial in trials for job in trial.jobs])
        self.launcher.run(jobs)
        self._check_may_go_on()
        return [JobReturn(status=JobStatus.COMPLETED, _return_value=x._result) for x in trials]

    def _reopen(self, steps: int) -> list[Trial]:
        """The trials of earlier commands, with what their folders now say."""
        known = [self._trial(i + 1, _lines(x)) for i, x in enumerate(self.tried[: self._count])]
        for job in (job for trial in known for job in trial.jobs):
            self.launcher._doubt_refusal(job)
        for trial, stored in zip(known, self._study.stored, strict=False):
            if stored == PRUNED and self._prunes:
                _mark_pruned(trial)
        try:
            self._study.open([x._result for x in known], lambda i: self._curve(known[i]), steps)
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.file} does not fit its space: {error} Restore it.") from None
        return known

    def _new_trial(self) -> Trial:
        trial = self._trial(len(self.trials) + 1, _lines(self._study.ask()))
        self._save()
        return trial

    def _start(self, trial: Trial) -> None:
        self.trials.append(trial)
        self.jobs += trial.jobs
        self._open.append(trial)
        if trial._result is None:
            say(f"\nTrial {trial.number}: {' '.join(trial.settings)}")
        if trial._result in (None, -math.inf):  # The launcher says why it skips a job.
            self.launcher._add(trial.jobs, self._count * len(self.seeds))

    def _look_at_open_trials(self) -> None:
        for trial in list(self._open):
            if not any(map(self.launcher._is_busy_with, trial.jobs)):
                self._open.remove(trial)
                if trial.number in self._hopeless:
                    _mark_pruned(trial)
                if (result := trial._result) is not None:
                    self._study.tell(trial.number - 1, result, self._curve(trial))
            elif self._prunes and trial.number not in self._hopeless and self._is_hopeless(trial):
                say(f"Trial {trial.number} is pruned.")
                self._hopeless.add(trial.number)
                for job in trial.jobs:
                    self.launcher._stop(job)

    def _is_hopeless(self, trial: Trial) -> bool:
        file = trial.jobs[0].folder / "metrics.jsonl"
        size = file.stat().st_size if file.exists() else 0
        has_grown, self._sizes[trial.number] = size != self._sizes.get(trial.number, 0), size
        return has_grown and self._study.is_hopeless(trial.number - 1, self._curve(trial))

    def _curve(self, trial: Trial) -> dict[int, float]:
        """Its first seed's scores so far. That seed is the same in every trial, and runs first."""
        file, curve = trial.jobs[0].folder / "metrics.jsonl", {}
        for line in file.read_bytes().splitlines() if self._prunes and file.exists() else ():
            with suppress(ValueError, KeyError):  # The last may be half written.
                row = json.loads(line)
                curve[row["step"]] = row[
                    "eval/return" if "eval/return" in row else "train/recent_return"
                ]
        return curve

    def _check_may_go_on(self) -> None:
        ended = [trial for trial in self.trials if not any(trial is x for x in self._open)]
        statuses = {job.outcome.status for trial in ended for job in trial.jobs}
        if self.launcher.signal or "interrupted" in statuses:
            raise EndSearch
        if statuses == {"failed"} and len(ended) >= FAILURES_TO_GIVE_UP:
            say(f"The search ends, as its first {len(ended)} trials have all failed.")
            raise EndSearch

    def best(self) -> Trial | None:
        return next((trial for trial in self._ranked() if trial.score is not None), None)

    def results(self) -> str:
        """The trials from best to worst, and the command that runs the best."""
        if (best := self.best()) is None:
            return "No trial has a score."
        rows = [["trial", "mean return", *(line.partition("=")[0] for line in best.settings)]]
        for trial in self._ranked():
            values = [_shortened(line.partition("=")[2]) for line in trial.settings]
            lack = PRUNED if trial._result == PRUNED else "none"
            rows.append([str(trial.number), number(trial.score) or lack, *values])
        seeds = f"{len(best.jobs)} seeds" if len(best.jobs) > 1 else "one seed"
        return (
            f"{table(rows)}\n\nTrial {best.number} is the best of {len(self.trials)}, with "
            f"{number(best.score)} over {seeds}. Being picked flatters that score, so report "
            f"runs with new seeds. Its settings:\n\n    {self._command(best.jobs[0])}"
        )

    def _ranked(self) -> list[Trial]:
        return sorted(self.trials, key=lambda t: math.inf if t.score is None else -t.score)

    def _trial(self, number: int, settings: list[str]) -> Trial:
        def name(overrides: list[str]) -> str:
            return ",".join([f"trial={number:03}", *(o for o in overrides if key_of(o) == "seed")])

        jobs = [
            self.planner.plan(
                [*self.fixed, *settings, *seed],
                " ".join([f"trial={number}", *seed]),
                name,
                retry_diverged=False,
            )
            for seed in self.seeds
        ]
        return Trial(number, settings, jobs)

    def _command(self, job: Job) -> str:
        """A single run with the settings of `job`. It names the space's file only if it must."""
        assert job.config is not None
        full = [o for o in job.overrides if not key_of(o).startswith(("out", "launcher", "sweep."))]
        short = [o for o in full if key_of(o) != "sweep"]
        if not any(key_of(o) == "agent" for o in short):
            short.insert(0, f"agent={job.config.agent.name}")
        with suppress(RefrlError, *HYDRA_ERRORS):
            name = self.master.hydra.job.config_name
            composed = self.planner.loader.load_configuration(name, short, RunMode.RUN)
            if composed.hydra.mode != RunMode.MULTIRUN:
                config = checked_job(composed, job.folder)
                same = experiment(plain(config)) == experiment(plain(job.config))
                if same and config.steps == job.config.steps:
                    return run_command_line(short)
        return run_command_line([*full, "hydra.mode=RUN"])

    def _definition(self) -> dict[str, Any]:
        return {"space": self.space, "seed": self.sampler_seed}

    def _save(self) -> None:
        contents = {"format_version": FORMAT_VERSION, **self._definition(), "trials": self.tried}
        with replacing(self.file) as file:
            file.write(f"{json.dumps(contents, indent=2)}\n".encode())

    def _load(self) -> list[dict[str, Any]]:
        if not (
            any(self.planner.folder.glob("trial=*/config.yaml")) or self.launcher._has_submitted()
        ):
            return []
        try:
            stored = json.loads(self.file.read_text(encoding="utf-8"))
            version, space, seed = stored["format_version"], stored["space"], stored["seed"]
            tried, version = list(map(dict, stored["trials"])), int(version)
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.file} is missing or damaged, so the search cannot continue. Restore it, "
                "or give another out."
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(f"{self.file} has format version {version}. Upgrade refrl.")
        if {"space": space, "seed": seed} != self._definition():
            raise InputError(
                f"{self.planner.folder} holds a different search. Give another out, or match it:\n"
                f"  there: sweep.seed={seed} {' '.join(space)}\n"
                f"  here:  sweep.seed={self.sampler_seed} {' '.join(self.space)}"
            )
        return tried


def _lines(settings: dict[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in settings.items()]


def _mark_pruned(trial: Trial) -> None:
    for job in trial.jobs:
        if job.outcome.status in ("not run", "interrupted"):
            job.outcome = Outcome(PRUNED, step=job.outcome.step)


def _seed_overrides(seeds: Override | None) -> list[list[str]]:
    """Every trial runs all the seeds, where Optuna would search for a lucky one."""
    if seeds is None:
        return [[]]
    if not seeds.is_discrete_sweep():
        raise InputError(f"{seeds.input_line} is not a list of seeds. Write seed=1,2,3")
    return [[f"seed={seed}"] for seed in dict.fromkeys(seeds.sweep_string_iterator())]


def _shortened(value: str) -> str:
    with suppress(ValueError):
        return value if value.isdigit() else f"{float(value):.4g}"
    return value
