"""Keeps every connection of Ray on loopback. Use it in each test or trial that starts Ray.

Import this module before `ray`, and start Ray, or a command that starts it, inside `loopback()`.
"""

import os
import secrets
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

# Ray reads these when it is imported.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

# Ray keeps the first token that a process sees, so each home must have the same.
_TOKEN = secrets.token_hex(32)
_NODE = {"include_dashboard": False, "num_gpus": 0, "resources": {"TPU": 0}}
INIT_ARGUMENTS = {"address": "local", "_node_ip_address": "127.0.0.1", **_NODE}


class _Reports(BaseHTTPRequestHandler):
    """Takes the one usage report that a cluster posts even with reports off."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def loopback():
    """Sets the environment of this process and its children. Yields the folder of Ray's files."""
    with (
        # The name is short, as Ray's sockets lie inside and their paths are limited to 107 bytes.
        tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as folder,
        ThreadingHTTPServer(("127.0.0.1", 0), _Reports) as server,
    ):
        # Without this file, Ray asks the clouds' metadata addresses where it is running.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}\n")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "HOME": folder,
            "RAY_AUTH_TOKEN": _TOKEN,
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{server.server_port}/",
        }
        try:
            with mock.patch.dict(os.environ, variables):
                yield Path(folder)
        finally:
            server.shutdown()


@contextmanager
def cluster(*cpus):
    """A `ray.cluster_utils.Cluster` of a node for each CPU count. The first is its head."""
    with loopback():
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            for count in cpus:
                add_node(nodes, count)
            yield nodes
        finally:
            nodes.shutdown()


def add_node(nodes, cpus):
    settings = {**_NODE, "resources": {"TPU": 0}, "dashboard_agent_listen_port": 0}
    return nodes.add_node(num_cpus=cpus, node_ip_address="127.0.0.1", **settings)
