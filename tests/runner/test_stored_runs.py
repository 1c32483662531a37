"""Runs that were stored in format version 1. They must keep opening, so never replace them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from runs import checkpoint, rows, train

import refrl

STORED = Path(__file__).parent / "stored"
# For each run, its overrides, and the action that its agent took on OBSERVATION when it was saved.
RUNS = json.loads((STORED / "runs.json").read_text())
OBSERVATION = np.float32([0.6, 0.8, -1])


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_policy_acts_as_it_did(name):
    action = refrl.load_policy(STORED / name)(OBSERVATION)
    assert action == pytest.approx(RUNS[name]["action"], abs=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_continues(tmp_path, name):
    out = shutil.copytree(STORED / name, tmp_path / name)
    train(out, *RUNS[name]["overrides"], "steps=60")
    assert [row["step"] for row in rows(out)] == [40, 50, 60]
    assert rows(out)[0] == rows(STORED / name)[0]
    assert checkpoint(out)["record"]["updates"] > checkpoint(STORED / name)["record"]["updates"] > 0
