"""A hyperparameter search with Hydra's Optuna sweeper.

The sweeper keeps its study in memory. To continue one, it is run again from the start: the sampler
repeats the settings in search.json, and the finished jobs give their scores without running.
"""

import copy
import json
import math
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import optuna
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from refrl.errors import InputError, RefrlError
from refrl.files import replacing
from refrl.runner.console import say
from refrl.runner.settings.compose import HYDRA_ERRORS
from refrl.runner.settings.config import experiment, plain, sweep_settings
from refrl.runner.settings.launch import run_command_line
from refrl.runner.sweeps.jobs import Job, Planner, checked_job, key_of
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


class EndSearch(Exception):
    pass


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
        self.sampler_seed = sweep_settings(master).get("sweep.seed", 1)
        self.file = planner.folder / "search.json"
        self.tried = self._load()
        self.trials: list[Trial] = []
        self.jobs: list[Job] = []

    def run(self) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with tempfile.TemporaryDirectory() as scratch, suppress(EndSearch):
            plugin: Any = Plugins.instance().instantiate_sweeper(
                hydra_context=self.context,
                task_function=self.launcher.task,
                config=self._sweeper_config(scratch),
            )
            plugin.sweeper.launcher = self
            plugin.sweeper.sampler = RepeatingSampler(plugin.sweeper.sampler, self.tried)
            plugin.sweep(self.space)

    def launch(self, batch: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        """The sweeper takes this for its launcher, and each trial for one job."""
        trials = [self._trial(initial_job_idx + i + 1, [*lines]) for i, lines in enumerate(batch)]
        jobs = [job for trial in trials for job in trial.jobs]
        self.trials += trials
        self.jobs += jobs
        if any(job.outcome.status == "not run" for job in jobs):
            self._save()
            for trial in trials:
                say(f"\nTrial {trial.number}: {' '.join(trial.settings)}")
            self.launcher.run(jobs)
        if self.launcher.signal or any(job.outcome.status == "interrupted" for job in jobs):
            raise EndSearch
        all_failed = all(job.outcome.status == "failed" for job in self.jobs)
        if all_failed and len(self.trials) >= FAILURES_TO_GIVE_UP:
            say(f"The search ends, as its first {len(self.trials)} trials have all failed.")
            raise EndSearch
        # The sampler ignores a trial that fails, but steers away from one that scores worst.
        scores = [-math.inf if trial.score is None else trial.score for trial in trials]
        return [JobReturn(status=JobStatus.COMPLETED, _return_value=score) for score in scores]

    def best(self) -> Trial | None:
        return next((trial for trial in self._ranked() if trial.score is not None), None)

    def results(self) -> str:
        """The trials from best to worst, and the command that runs the best."""
        if (best := self.best()) is None:
            return "No trial has a score."
        rows = [["trial", "mean return", *(line.partition("=")[0] for line in best.settings)]]
        for trial in self._ranked():
            values = [_shortened(line.partition("=")[2]) for line in trial.settings]
            rows.append([str(trial.number), number(trial.score) or "none", *values])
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

    def _sweeper_config(self, scratch: str) -> DictConfig:
        config = copy.deepcopy(self.master)
        sweeper = config.hydra.sweeper
        if sweeper.storage or sweeper.search_space or "seed" not in sweeper.sampler:
            raise InputError(
                "A search takes no hydra.sweeper.storage, search_space or grid sampler. It "
                "continues from its out, and its space is hydra.sweeper.params. For a grid, use -m."
            )
        config.hydra.sweep.dir = scratch  # Its own file of results might call a failure the best.
        sweeper.params, sweeper.direction = None, "maximize"
        if sweeper.sampler.seed is None:
            sweeper.sampler.seed = self.sampler_seed
        if sweeper.n_jobs < 1:
            spare = Planner(self.planner.loader, self.master, Path(scratch))
            typical = spare.plan(self.fixed, "", lambda _: "trial")
            at_once = self.launcher.jobs_at_once([typical]) or JOBS_AT_ONCE_ON_A_CLUSTER
            sweeper.n_jobs = max(1, at_once // len(self.seeds))
        sweeper.n_trials = sweep_settings(self.master).get("sweep.trials", sweeper.n_trials)
        return config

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
        if not any(self.planner.folder.glob("trial=*/config.yaml")):
            return []
        try:
            stored = json.loads(self.file.read_text(encoding="utf-8"))
            version, space, seed = stored["format_version"], stored["space"], stored["seed"]
            tried = list(stored["trials"])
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


class RepeatingSampler(optuna.samplers.BaseSampler):
    """Gives each trial the settings that it had before, and adds those of new ones to `tried`.

    It still draws for the old trials, so that the new ones are those of an unbroken search.
    """

    def __init__(self, sampler: Any, tried: list[dict[str, Any]]) -> None:
        self.sampler = sampler
        self.tried = tried

    def infer_relative_search_space(self, study: Any, trial: Any) -> Any:
        return self.sampler.infer_relative_search_space(study, trial)

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> Any:
        drawn = self.sampler.sample_relative(study, trial, search_space)
        return {name: self._kept(trial.number, name, value) for name, value in drawn.items()}

    def sample_independent(
        self, study: Any, trial: Any, param_name: str, param_distribution: Any
    ) -> Any:
        drawn = self.sampler.sample_independent(study, trial, param_name, param_distribution)
        return self._kept(trial.number, param_name, drawn)

    def after_trial(self, study: Any, trial: Any, state: Any, values: Any) -> None:
        self.sampler.after_trial(study, trial, state, values)

    def _kept(self, number: int, name: str, drawn: Any) -> Any:
        self.tried.extend({} for _ in range(number + 1 - len(self.tried)))
        return self.tried[number].setdefault(
            name, drawn.item() if hasattr(drawn, "item") else drawn
        )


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
