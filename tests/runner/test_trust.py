"""What a policy file may make `scripts.evaluate` and `load_policy` call."""

import pytest
import torch
from policy_parts import save_untrained

import refrl
from refrl.errors import InputError
from refrl.scripts import evaluate, export

FACTORY = ["env=custom", "env.id=gymnasium:make", "+env.kwargs.id=Pendulum-v1"]


def edited(folder, section, **keys):
    contents = torch.load(save_untrained(folder, "td3") / "policy.pt")
    (contents["config"][section] if section else contents).update(keys)
    torch.save(contents, folder / "policy.pt")
    return str(folder)


@pytest.mark.parametrize("flags", [[], ["--untrusted"]])
@pytest.mark.parametrize(
    "name",
    [
        "os:mkdir",
        "pathlib:Path",
        "subprocess:Popen",
        "torch:save",
        "numpy:save",
        "edited_agents:Tiny",
        "refrl.files:suppress",
        "refrl.scripts.benchmark.measuring:run_python",
        "runs:Path",
        "${env.kwargs.path}",
    ],
)
def test_what_cannot_be_an_env_or_a_wrapper_is_never_called(tmp_path, name, flags):
    made = {"path": str(tmp_path / "made")}
    for keys in [
        {"id": name, "kwargs": made},
        {"tasks": [name], "kwargs": made},
        {"wrappers": [{"id": name, "kwargs": made}]},
    ]:
        with pytest.raises(SystemExit, match="The policy file has env"):
            evaluate.main([edited(tmp_path, "env", **keys), *flags])
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("section", "keys", "message"),
    [
        (None, {"agent_class": "subprocess.Popen"}, "cannot be an agent"),
        (None, {"agent_class": "torch.nn.Linear"}, "cannot be an agent"),
        (None, {"agent_class": "runs.train"}, "is not a class"),
        ("agent", {"encoder": {"_target_": "tempfile.TemporaryDirectory"}}, "cannot be an agent"),
        ("agent", {"optimizer": {"_target_": "runs.Path"}}, "must extend"),
    ],
)
def test_what_cannot_be_an_agent_or_its_part_is_never_called(tmp_path, section, keys, message):
    with pytest.raises(InputError, match=message):
        refrl.load_policy(edited(tmp_path, section, **keys))


@pytest.mark.parametrize(
    ("overrides", "is_own"),
    [
        (["env.wrappers=[gymnasium.wrappers:FlattenObservation]"], True),
        (["env=custom", "env.id=gymnasium.envs.classic_control:PendulumEnv"], True),
        (FACTORY, False),
        (["env=custom", "env.id=my_env:MyEnv"], False),
        (["agent._target_=policy_parts.Jittery"], False),
        (["+agent.encoder._target_=my_parts.Tiny"], False),
    ],
)
def test_untrusted_allows_only_refrls_and_gymnasiums_own(tmp_path, capsys, overrides, is_own):
    run = str(save_untrained(tmp_path, "td3", *overrides))
    evaluate.main([run, *["--untrusted"] * is_own])
    assert "| return" in capsys.readouterr().out
    if not is_own:
        with pytest.raises(SystemExit, match="an untrusted one may only name"):
            evaluate.main([run, "--untrusted"])


def test_an_untrusted_file_imports_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sent_along.py").write_text("open('imported', 'w')")
    run = edited(tmp_path, None, agent_class="sent_along.Agent")
    with pytest.raises(InputError, match="untrusted"):
        refrl.load_policy(run, untrusted=True)
    with pytest.raises(SystemExit, match="untrusted"):
        export.main([run, "--untrusted"])
    with pytest.raises(SystemExit, match="untrusted"):
        evaluate.main([edited(tmp_path, "env", id="sent_along:Pendulum-v1"), "--untrusted"])
    assert not (tmp_path / "imported").exists()
