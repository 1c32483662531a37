"""Hands jobs to one of Hydra's launchers, and finds out how each of them ended."""

import os
import secrets
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from refrl.errors import InputError
from refrl.runner.console import say, warn
from refrl.runner.interrupts import Interrupts
from refrl.runner.settings.config import plain, sweep_settings
from refrl.runner.settings.launch import CONFIG_FOLDER
from refrl.runner.sweeps import hardware, ray_launcher
from refrl.runner.sweeps.jobs import Job, Outcome
from refrl.runner.sweeps.mailbox import Mailbox
from refrl.runner.sweeps.worker import Worker

KINDS = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
    "RayLauncher": "ray",
}


class Launcher:
    """`resources` closes what it starts."""

    def __init__(
        self,
        master: DictConfig,
        context: HydraContext,
        task: Callable[[DictConfig], Any],
        folder: Path,
        resources: ExitStack,
    ) -> None:
        self.master, self.context, self.task, self.folder = master, context, task, folder
        self.settings = master.hydra.launcher
        self.kind = KINDS.get(self.settings._target_.rpartition(".")[2], "")
        if not self.kind:
            raise InputError("Use launcher=joblib, slurm, submitit_local or ray, or none.")
        if self.kind == "submitit_slurm" and shutil.which("sbatch") is None:
            raise InputError("SLURM's sbatch is not on this machine. Use launcher=joblib.")
        self.on_cluster = self.kind == "submitit_slurm" or (
            self.kind == "ray" and not ray_launcher.is_local(self.settings.ray.init)
        )
        self.mailbox = Mailbox(folder.absolute() / f".mailbox-{secrets.token_hex(4)}")
        self._resources = resources
        self._resources.callback(self._remove_mailbox)
        self._interrupts = Interrupts(self.mailbox.ask_to_stop)
        self._resources.enter_context(self._interrupts)
        self._launched = 0
        self._all_ended = True

    @property
    def signal(self) -> int | None:
        return self._interrupts.received

    def jobs_at_once(self, jobs: list[Job]) -> int | None:
        """None leaves it to the cluster."""
        asked = sweep_settings(self.master).get("launcher.jobs", "auto")
        if self.kind == "basic":
            return 1
        if asked != "auto":
            return int(asked)
        if self.settings.get("n_jobs", 0) > 0:
            return int(self.settings.n_jobs)
        return None if self.on_cluster else len(_usable_gpus(jobs)) or hardware.count_cores()

    def run(self, jobs: list[Job]) -> None:
        """Launch those that are still to run, and set their outcomes."""
        for job in jobs:
            if job.outcome.status != "not run":
                say(f"Skipping {job.label}: {job.outcome.error or 'it is already finished.'}")
        waiting = [job for job in jobs if job.outcome.status == "not run"]
        if not waiting or self.signal:
            return
        # The finished jobs count too, so that a continued job has as many threads as before.
        at_once = min(self.jobs_at_once(jobs) or len(jobs), len(jobs))
        shared = self.kind != "basic" and not self.on_cluster
        places = self._places(jobs, at_once) if shared else []
        if not self._launched and self.kind != "basic":
            self._start(at_once)
        labels = {job.folder.name: job.label for job in jobs}
        worker = Worker(
            self.task, self.kind, self.mailbox, labels, _import_path(), places, os.getpid()
        )
        has_a_queue = self.kind in ("joblib", "submitit_slurm") or (self.kind == "ray" and shared)
        size = len(waiting) if has_a_queue else at_once
        for first in range(0, len(waiting), size):
            if not self.signal:
                self._launch(worker, waiting[first : first + size], at_once)

    def _start(self, at_once: int) -> None:
        say(f"Each job's output goes to {self.folder / 'logs'}")
        os.environ.update(_import_path())
        if self.kind == "ray":
            init, remote = plain(self.settings.ray.init), plain(self.settings.ray.remote)
            self._resources.enter_context(ray_launcher.connected(init, remote, at_once))

    def _launch(self, worker: Worker, jobs: list[Job], at_once: int) -> None:
        if self.kind == "joblib":
            self.settings.n_jobs, self.settings.batch_size = min(at_once, len(jobs)), "1"
        elif self.kind == "submitit_slurm":
            self.settings.array_parallelism = min(at_once, self.settings.array_parallelism)
        plugin = Plugins.instance().instantiate_launcher(self.context, worker, self.master)
        overrides = [[*job.overrides, *_folder_overrides(job.folder)] for job in jobs]
        missing = Outcome("failed", error="It left no result. All nodes must share the folder.")
        try:
            self._all_ended = False
            if self.kind == "submitit_local":
                results = _deaf_to_ctrl_c(lambda: plugin.launch(overrides, self._launched))
            else:
                results = plugin.launch(overrides, self._launched)
            for result in results:
                if isinstance(result._return_value, Exception):
                    missing = Outcome("failed", error=str(result._return_value))
            self._all_ended = True
        except Exception as error:
            warn(f"The launcher failed: {error}")
            reason = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            missing = Outcome("failed", error=f"The launcher failed. {reason}")
            _wait_for_the_others(error)
        finally:
            self._launched += len(jobs)
            for job in jobs:
                posted = self.mailbox.read(job.folder.name)
                job.outcome = posted or (job.outcome if self.signal else missing)
                with suppress(OSError):
                    job.folder.rmdir()  # Hydra makes one even for a job that never starts.

    def _places(self, jobs: list[Job], at_once: int) -> list[dict[str, str]]:
        """The environment variables of each of the jobs that share this machine."""
        gpus = _usable_gpus(jobs)
        configs = [job.config for job in jobs if job.config]
        if gpus and any(":" in c.device + c.buffer.get("device", "") for c in configs):
            gpus = [",".join(gpus)]  # A job that names its GPU must see them all.
        home = {"HOME": str(Path.home())}  # A local Ray runs with another.
        return [home | place for place in hardware.share(at_once, hardware.count_cores(), gpus)]

    def _remove_mailbox(self) -> None:
        if self._all_ended:  # Otherwise a job in a queue may have yet to read that it should stop.
            shutil.rmtree(self.mailbox.path, ignore_errors=True)


def _usable_gpus(jobs: list[Job]) -> list[str]:
    """Counting them imports torch, which a sweep on the CPU need not wait for."""
    wanted = any(job.config.device != "cpu" for job in jobs if job.config)
    return hardware.visible_gpus() if wanted else []


def _import_path() -> dict[str, str]:
    """Lets other processes find a checkout that is not installed."""
    if Path(str(sys.modules["refrl"].__file__)).name != "refrl.py":
        return {}
    paths = [str(CONFIG_FOLDER.parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return {"PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, paths)))}


def _folder_overrides(folder: Path) -> list[str]:
    parts = {"dir": str(folder.parent.absolute()), "subdir": folder.name}
    return [
        f"hydra.sweep.{key}={QuotedString(text, Quote.single).with_quotes()}"
        for key, text in parts.items()
    ]


def _deaf_to_ctrl_c(launch: Callable[[], Any]) -> Any:
    """The processes that `launch` starts miss Ctrl-C, at which submitit's would kill their jobs."""
    future: Future[Any] = Future()

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            future.set_result(launch())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result()


def _wait_for_the_others(error: Exception) -> None:
    """Hydra's submitit launcher raises at the first lost job, and only its frame knows the rest."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_qualname == "BaseSubmititLauncher.launch":
            for job in frame.f_locals.get("jobs", []):
                job.wait()
