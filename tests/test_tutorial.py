"""Runs the tutorial from top to bottom, with the commands that its page shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from runs import ROOT, rows

BLOCKS = re.findall(r"```(\w*)\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)


def runnable(line):
    """The line's words for a checkout that is not installed."""
    program, *words = shlex.split(line)
    if program == "refrl-train":
        return [sys.executable, str(ROOT / "train.py"), *words]
    return [sys.executable, "-m", program.replace("refrl-", "scripts."), *words]


@pytest.mark.slow
def test_the_tutorial_leads_to_a_policy_that_solves_the_env(tmp_path, monkeypatch):
    shutil.copy(ROOT / "docs" / "examples" / "my_env.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    offline = {**os.environ, "WANDB_MODE": "disabled", "CUDA_VISIBLE_DEVICES": ""}
    names = {}
    for language, text in BLOCKS:
        if language == "python":
            exec(text, names)
            continue
        for line in text.splitlines():
            done = subprocess.run(
                runnable(line), env=offline, capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"

    for metrics in (rows(tmp_path / "runs" / name) for name in ("first", "tuned")):
        assert [row["eval/success"] for row in metrics if "eval/success" in row][-1] == 1
    assert len(list(tmp_path.glob("sweeps/tune/**/summary.json"))) == 6
    assert (tmp_path / "sweeps/final/report/report.md").exists()
    # From (2, -1), the centre lies to the left and above.
    assert names["action"].sign().tolist() == [[-1, 1]]
