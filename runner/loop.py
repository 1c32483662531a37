"""The one training loop: collect, learn, report."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import DictConfig

from refrl.agents.base import Agent, Progress
from refrl.errors import NonFiniteError
from refrl.randomness import globals_state, load_globals_state
from refrl.runner.collector import Collector
from refrl.runner.evaluation import Evaluator
from refrl.runner.interrupts import Interrupts
from refrl.runner.meters import UpdateMeter
from refrl.runner.record import RunRecord

# The device is read at least this often, in steps or updates, however seldom the run logs.
MOST_QUEUED = 1000


@dataclass
class Loop:
    config: DictConfig
    agent: Agent
    buffer: Any
    collector: Collector
    evaluator: Evaluator
    record: RunRecord
    meter: UpdateMeter = field(default_factory=UpdateMeter)
    step: int = 0

    def __post_init__(self) -> None:
        self.steps: int = self.config.steps
        self.intervals = {name: self.config[name].every for name in ("log", "eval", "checkpoint")}
        action_repeat = 1 if self.config.offline else self.config.env.action_repeat
        self.agent.progress = Progress(0, self.steps, action_repeat)

    def run(self, interrupts: Interrupts) -> None:
        """Train until the last step or an interrupt, and leave a checkpoint there."""
        while self.step < self.steps and not interrupts.received:
            previous = self.step
            self._move_to(self.collector.collect(self.step))
            for _ in range(self.agent.updates_due(self.buffer)):
                self.meter.record(self.agent.update(self.buffer), self.step)
            self._report(previous)
        if self.step >= self.steps and self.record.eval_step != self.step:  # It failed before.
            self._evaluate({})
        self._save()

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {
            "step": self.step,
            "schedule_steps": self.agent.progress.schedule_steps,
            "global_random": globals_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        load_globals_state(state["global_random"])
        self.agent.progress = self.agent.progress._replace(schedule_steps=state["schedule_steps"])
        self._move_to(state["step"])

    def _parts(self) -> dict[str, Any]:
        names = ("agent", "buffer", "collector", "meter", "record")
        return {name: getattr(self, name) for name in names}

    def _move_to(self, step: int) -> None:
        self.step = step
        self.agent.progress = progress = self.agent.progress._replace(step=step)
        self.buffer.set_progress(step / progress.schedule_steps)

    def _report(self, previous: int) -> None:
        last = self.step >= self.steps
        due = [k for k, n in self.intervals.items() if last or self.step // n > previous // n]
        self.record.advance(self.step, self.agent.updates)
        if due or max(self.collector.queued, self.meter.queued) >= MOST_QUEUED:
            self._drain()
        row = {}
        if "log" in due:
            row = self.collector.metrics() | self.meter.take() | self.buffer.metrics()
            row |= {"train/updates": self.agent.updates} | self.record.timing()
        if "eval" in due:
            self._evaluate(row)
        elif row:
            self.record.log(row)
        if "checkpoint" in due and not last:
            self._save()

    def _evaluate(self, row: dict[str, float]) -> None:
        video = self.record.video_path()
        try:
            scores = self.evaluator.evaluate(self.agent, self.step, video)
        except Exception:  # Training is unharmed, so none of it need be lost.
            if row:
                self.record.log(row)
            self._save()
            raise
        self.record.log(row | scores, video)

    def _drain(self) -> None:
        """Read the device and stop at a NaN: first at an env's, which would cause the loss's."""
        self.collector.drain()
        self.meter.drain()
        self.buffer.check()

    def _save(self) -> None:
        self._drain()
        if not all(weights.isfinite().all() for weights in self.agent.parameters()):
            raise NonFiniteError(
                f"The loss's gradient made a weight NaN or infinite by step {self.step}. "
                "Try a lower agent.lr, or smaller rewards and observations."
            )
        self.record.save(self.state_dict(), self.agent)
