"""Makes a run of refrl take turns."""

import math
import time

import torch

from refrl.runner.hooks import Hook, Run
from refrl.scripts.benchmark._turns import end_turn


class TakeTurns(Hook):
    """A stretch ends with each row of metrics."""

    def __init__(self) -> None:
        self.began = 0.0

    def on_start(self, run: Run) -> None:
        self.began = time.time()

    def on_report(self, run: Run, row: dict[str, float]) -> None:
        self.began = end_turn(self.began, torch.get_num_threads(), row.get("eval/return", math.nan))
