"""Trains an agent. `python train.py --help` shows what to type."""

from contextlib import ExitStack

from omegaconf import DictConfig

from refrl.runner.cli import exit_interrupted, run_command
from refrl.runner.console import forget_warnings, say
from refrl.runner.interrupts import Interrupts
from refrl.runner.output._earlier import as_begun
from refrl.runner.output.folder import RunFolder
from refrl.runner.settings.config import task_label


def train(composed: DictConfig) -> float | None:
    """Carry out one run, or continue it, and return its last evaluation return."""
    forget_warnings()
    config = as_begun(composed)
    with RunFolder(config) as folder, ExitStack() as resources:
        if summary := folder.finished_summary():
            say(f"{folder.path} is already finished, at step {summary['step']:,}.")
            return summary["eval_return"]

        # These import torch, which takes seconds that a mistake in the config need not wait for.
        from refrl.buffers.experience import save_experience
        from refrl.runner.start.assembly import assemble

        loop = assemble(config, folder, resources)
        with Interrupts() as interrupts, loop.record.recording():
            loop.run(interrupts)
            if folder.experience and loop.finished:
                task, repeat = task_label(config), config.env.action_repeat
                save_experience(loop.buffer, folder.experience, task, repeat)

    if interrupts.received:
        exit_interrupted(folder.path, interrupts.received)
    return loop.record.eval_return


def main() -> None:
    run_command(train)


if __name__ == "__main__":
    main()
