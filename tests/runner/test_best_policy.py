import shutil

import torch
from runs import TINY, summary, train

from refrl.runner.collect.evaluation import Evaluator
from refrl.runner.policies.policy import POLICY

OVERRIDES = [*TINY["ppo"], "eval.every=40", "agent.anneal_lr=false"]


def score(monkeypatch, returns):
    def evaluate(self, agent, step, video):
        return {"eval/return": returns[step]}

    monkeypatch.setattr(Evaluator, "evaluate", evaluate)


def test_the_best_policy_is_the_last_with_the_highest_return(tmp_path, monkeypatch):
    score(monkeypatch, {40: -9, 80: -2, 120: -2, 160: -5, 200: -3})
    train(tmp_path / "short", *OVERRIDES, "steps=120")
    shutil.copytree(tmp_path / "short", tmp_path / "long")
    train(tmp_path / "long", *OVERRIDES)

    best = POLICY.load(tmp_path / "long" / "best_policy.pt")
    assert (best["step"], best["eval_return"]) == (120, -2)
    told = summary(tmp_path / "long")
    assert (told["best_eval_step"], told["best_eval_return"], told["eval_return"]) == (120, -2, -3)
    then, last = (POLICY.load(tmp_path / run / "policy.pt")["weights"] for run in ("short", "long"))
    torch.testing.assert_close(best["weights"], then, rtol=0, atol=0)
    assert not torch.equal(best["weights"]["head.log_std"], last["head.log_std"])


def test_a_best_policy_from_after_the_checkpoint_does_not_count(tmp_path, monkeypatch):
    score(monkeypatch, {40: 1, 80: 9})
    train(tmp_path / "run", *OVERRIDES, "steps=40")
    shutil.copytree(tmp_path / "run", tmp_path / "lost")
    train(tmp_path / "lost", *OVERRIDES, "steps=80")
    shutil.copy(tmp_path / "lost" / "best_policy.pt", tmp_path / "run")

    score(monkeypatch, {80: 0})
    train(tmp_path / "run", *OVERRIDES, "steps=80")
    assert POLICY.load(tmp_path / "run" / "best_policy.pt")["eval_return"] == 1
