"""The real wandb client, offline and against a server on loopback."""

import gzip
import json
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest
from runs import TINY, command, command_line, compose, rows, summary

from refrl.errors import InputError
from refrl.runner.output.wandb_log import group_name, resolve_mode
from refrl.runner.settings.config import checked

KEY = "k" * 40


@pytest.fixture(autouse=True)
def _no_account(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    # wandb's look at the machine may ask a cloud's metadata server.
    for name in ("STATS", "MACHINE_INFO", "META"):
        monkeypatch.setenv(f"WANDB_X_DISABLE_{name}", "true")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body)
        self.server.requests.append(request)
        self.server.answering.wait()
        project = {"name": "refrl", "entity": {"name": "team"}}
        name = (request.get("variables") or {}).get("name")
        data = {
            "viewer": {"id": "1", "entity": "team", "username": "user", "teams": {"edges": []}},
            "upsertBucket": {"bucket": {"id": "1", "name": name, "project": project}},
            "model": {"id": "1", **project, "bucket": None},
            "serverInfo": {"features": []},
            "createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []},
        }
        reply = json.dumps({"data": data}).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.answering = [], 200, threading.Event()
        server.answering.set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.answering.set()
        server.shutdown()


def test_auto_is_online_only_with_credentials_and_asks_no_server(tmp_path, monkeypatch, server):
    assert resolve_mode("auto") == "offline"
    with pytest.raises(InputError, match="wandb login"):
        resolve_mode("online")
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_API_KEY", KEY)
        assert resolve_mode("auto") == "online"
        patch.setenv("WANDB_MODE", "disabled")
        assert resolve_mode("auto") == "disabled"
    (tmp_path / "netrc").write_text(
        f"machine 127.0.0.1:{server.server_port} login user password {KEY}"
    )
    assert resolve_mode("auto") == "online"
    assert not server.requests


def test_only_seeds_share_a_group():
    changes = [[], ["seed=2", "out=elsewhere"], ["agent.lr=0.1"], ["buffer=per"]]
    changes += [["collector=ray", f"collector.max_lag={n}"] for n in (1, 2) if find_spec("ray")]
    groups = [group_name(checked(compose(*overrides))) for overrides in changes]
    assert groups[0] == groups[1]
    assert len(set(groups)) == len(changes) - 1


def test_with_no_account_a_run_is_offline_and_says_how_to_sync(tmp_path, server):
    result = command(*TINY["ppo"], "wandb.mode=auto", "out=run", cwd=tmp_path)
    assert "wandb sync run/wandb/offline-run-" in result.stdout
    (file,) = (tmp_path / "run").glob("wandb/offline-run-*/*.wandb")
    assert str(summary(tmp_path / "run")["eval_return"]).encode() in file.read_bytes()
    assert not server.requests


@pytest.mark.slow
def test_online_it_gets_the_config_the_rows_and_the_summary(tmp_path, monkeypatch, server):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    overrides = [*TINY["ppo"], "wandb.mode=auto", "wandb.tags=[a,b]", "out=run"]
    result = command(*overrides, cwd=tmp_path, timeout=120)
    assert "Warning" not in result.stderr

    history = streamed(server, "wandb-history.jsonl")
    own = [{k: v for k, v in row.items() if not k.startswith("_")} for row in history]
    assert own == rows(tmp_path / "run", without=())
    assert streamed(server, "wandb-summary.json")[-1]["status"] == "finished"

    upserts = [r["variables"] for r in server.requests if "upsertBucket" in r.get("query", "")]
    assert upserts[0]["groupName"] == group_name(checked(compose(*overrides)))
    assert upserts[0]["tags"] == ["a", "b"]
    config = json.loads([upsert["config"] for upsert in upserts if upsert.get("config")][-1])
    assert config["agent"]["value"]["hidden"] == [16]
    # wandb sends each metric as its message's numbered fields: 1 names it, 2 is a pattern of
    # names, and 5 is the position of its axis.
    metrics = config["_wandb"]["value"]["m"]
    axes = {m.get("1") or m["2"]: metrics[m["5"] - 1]["1"] for m in metrics if "5" in m}
    assert set(axes.values()) == {"step"}
    assert axes.keys() & {"*", "eval/return"}


@pytest.mark.slow
def test_a_server_that_refuses_does_not_stop_the_run(tmp_path, monkeypatch, server):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    server.status = 403
    result = command(*TINY["ppo"], "wandb.mode=auto", "out=run", cwd=tmp_path, timeout=200)
    assert "wandb could not start online" in result.stderr
    assert summary(tmp_path / "run")["status"] == "finished"
    assert list((tmp_path / "run").glob("wandb/offline-run-*"))


def streamed(server, name):
    files = [request.get("files", {}).get(name) for request in server.requests]
    return [json.loads(line) for file in files if file for line in file["content"]]


@pytest.mark.slow
@pytest.mark.parametrize("silent_from", ["the start", "the middle"])
def test_training_ends_while_the_server_is_silent(tmp_path, monkeypatch, server, silent_from):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    gate = tmp_path / "gate"
    env = ["env=custom", "env.id=run_envs:Gated", f"+env.kwargs.gate={gate}"]
    line = command_line(*TINY["ppo"], *env, "log.every=1", "wandb.mode=online", "out=run")

    def wait_for(condition):
        while not condition():
            assert process.poll() is None
            time.sleep(0.1)

    if silent_from == "the start":
        server.answering.clear()
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            if silent_from == "the middle":
                wait_for(lambda: streamed(server, "wandb-history.jsonl"))
                server.answering.clear()
            gate.touch()
            wait_for((tmp_path / "run" / "summary.json").exists)
            wait_for(lambda: summary(tmp_path / "run")["status"] == "finished")
        finally:
            gate.touch()
            server.answering.set()
        assert "Warning" not in process.communicate()[1]  # Nothing waited until it gave up.
    steps = [row["step"] for row in streamed(server, "wandb-history.jsonl")]
    assert sorted(set(steps)) == list(range(1, 201))


@pytest.mark.slow
def test_a_continued_run_is_the_same_wandb_run(tmp_path):
    overrides = [*TINY["ppo"], "env.wrappers=[run_envs:Signaller]", "wandb.mode=offline", "out=run"]
    # The first process is killed before it has a checkpoint, and the second leaves one.
    for stop in ("SIGKILL 30", "SIGTERM 70", ""):
        command(*overrides, cwd=tmp_path, env=os.environ | {"SIGNAL_AT": stop})
    assert summary(tmp_path / "run")["status"] == "finished"
    pieces = [file.name for file in (tmp_path / "run").glob("wandb/offline-run-*/*.wandb")]
    assert pieces == [f"run-{summary(tmp_path / 'run')['wandb_id']}.wandb"] * 3
