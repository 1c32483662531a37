"""What a launcher runs for each job.

Under a parallel launcher, the training has a process of its own, which the launcher's worker only
watches. So a crash spares the other jobs, and each job starts with its own threads and GPU.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from omegaconf import DictConfig

from refrl.errors import NonFiniteError, RefrlError
from refrl.runner.console import say
from refrl.runner.interrupts import SIGNALS, Interrupts
from refrl.runner.output.folder import read_summary
from refrl.runner.sweeps.hardware import thread_variables
from refrl.runner.sweeps.jobs import Outcome
from refrl.runner.sweeps.mailbox import Mailbox

SECONDS_BETWEEN_LOOKS = 0.25


@dataclass
class Worker:
    task: Callable[[DictConfig], Any]
    launcher: str
    mailbox: Mailbox
    labels: dict[str, str]  # By the name of each job's folder.
    variables: dict[str, str]  # For the environment of every job.
    places: list[dict[str, str]]  # More of them, for each of the jobs that share a machine.
    driver: int  # The id of the process that the user started.

    def __call__(self, config: DictConfig) -> None:
        name = _job_folder().name
        if self.mailbox.asked_to_stop():
            return
        self.mailbox.forget(name)  # A requeued job has been here before.
        if self.launcher == "basic":
            say(f"\nJob: {self.labels[name]}")
            self.train(config)
            _free_memory()
        elif self.launcher.startswith("submitit"):
            self._watch_and_requeue(config)
        else:
            if self.launcher == "joblib" and os.getpid() != self.driver:
                # For good: if an idle worker dies, joblib kills the jobs that are still saving.
                for number in SIGNALS:
                    signal.signal(number, lambda *_: None)
            self._watch(config, lambda: False)

    def train(self, config: DictConfig) -> None:
        """Run the job in this process, and post how it ended."""
        folder = _job_folder()
        with Interrupts() as interrupts:
            try:
                outcome = Outcome("finished", self.task(config), read_summary(folder).get("step"))
            except RefrlError as error:
                print(f"Error: {error}", file=sys.stderr)
                status = "diverged" if isinstance(error, NonFiniteError) else "failed"
                outcome = Outcome(status, error=str(error))
            except KeyboardInterrupt:
                self.mailbox.post(folder.name, Outcome("interrupted"))
                raise
            except (Exception, SystemExit) as error:
                if isinstance(error, SystemExit) and interrupts.received:
                    outcome = Outcome("interrupted", step=read_summary(folder).get("step"))
                else:
                    traceback.print_exc()
                    outcome = Outcome("failed", error=f"{type(error).__name__}: {error}")
            self.mailbox.post(folder.name, outcome)

    def _watch_and_requeue(self, config: DictConfig) -> None:
        """submitit requeues the moment that its signal comes, so hold that back until the save."""
        heard: set[int] = set()
        previous = {
            number: signal.signal(number, lambda number, _: heard.add(number))
            for number in (*SIGNALS, _requeue_signal())
        }
        if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
            self.variables |= thread_variables(int(cpus))
        outcome = self._watch(config, lambda: bool(heard))
        for number, handler in previous.items():
            signal.signal(number, handler)
        if outcome.status != "interrupted" or self.mailbox.asked_to_stop():
            return
        if _requeue_signal() in heard:
            signal.raise_signal(_requeue_signal())
        if signal.SIGTERM in heard and self.launcher == "submitit_slurm":
            # With no result left behind, the sweep goes on waiting if SLURM starts the job again.
            sys.exit(128 + signal.SIGTERM)

    def _watch(self, config: DictConfig, signalled: Callable[[], bool]) -> Outcome:
        import cloudpickle

        folder = _job_folder()
        label, log = self.labels[folder.name], folder.parent / "logs" / f"{folder.name}.log"
        log.parent.mkdir(exist_ok=True)
        with self.mailbox.one_of(self.places) as place, log.open("ab") as output:
            say(f"Started: {label}")
            child = subprocess.Popen(
                [sys.executable, "-c", f"from {__name__} import child_main; child_main()"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=HydraConfig.get().runtime.cwd,
                env=os.environ | self.variables | place,
            )
            assert child.stdin is not None
            with suppress(BrokenPipeError), child.stdin:
                # The state has the resolvers, and what Hydra knows of this job.
                cloudpickle.dump((self, config, Singleton.get_state()), child.stdin)
                child.stdin.flush()
                while child.poll() is None and not (signalled() or self.mailbox.asked_to_stop()):
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(SECONDS_BETWEEN_LOOKS)
            code = child.wait()
        outcome = self.mailbox.read(folder.name) or _outcome_of_death(code, log)
        self.mailbox.post(folder.name, outcome)
        say(f"{outcome.status.capitalize()}: {label}")
        return outcome


def child_main() -> None:
    """Trains, and saves and stops when standard input closes: also if the watcher is killed."""

    def stop_at_end_of_input() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(_requeue_signal(), signal.SIG_IGN)  # SLURM may send it to every process.
    worker, config, state = pickle.load(sys.stdin.buffer)
    Singleton.set_state(state)
    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    worker.train(config)


def _job_folder() -> Path:
    return Path(HydraConfig.get().runtime.output_dir)


def _requeue_signal() -> int:
    return int(getattr(signal, f"SIG{os.environ.get('SUBMITIT_PREEMPT_SIGNAL', 'USR2')}"))


def _outcome_of_death(code: int, log: Path) -> Outcome:
    if -code in (*SIGNALS, _requeue_signal()):  # It came before the job had set its handlers.
        return Outcome("interrupted")
    how = (
        f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
    )
    why = ", as happens when memory runs out" if -code == signal.SIGKILL else ""
    return Outcome("failed", error=f"The job's process {how}{why}. See {log}")


def _free_memory() -> None:
    """Or the next job would find the last one's buffer in its way."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
