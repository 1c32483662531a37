"""Starts a Ray on this machine alone, or joins a cluster."""

import logging
import math
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil
from omegaconf import DictConfig

from refrl.errors import InputError
from refrl.runner.janitor import start_janitor
from refrl.runner.samplers.shipping import stage_code

SECONDS_TO_CONNECT = 5


@contextmanager
def connected(config: DictConfig) -> Iterator[str]:
    """Ray is ready inside. Yields where it runs, in words."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield "the Ray that is already running"  # Such as a launcher's, which ships its own code.
        return
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="refrl-")))
        if config.collector.address is None:
            _start_local(config, folder, stack)
        else:
            _join(config, folder, stack)
        yield config.collector.address or "a local Ray"


def _start_local(config: DictConfig, folder: Path, stack: ExitStack) -> None:
    # Even with reports off, Ray asks the clouds' metadata addresses unless its home has this file.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    variables = {
        "HOME": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray on loopback.
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # It keeps the machine's other users out.
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
    }
    from ray._private import ray_constants
    from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader

    # Ray reads two of those once a process, and a sweep's other jobs may need other values.
    forget_token = AuthenticationTokenLoader.instance().reset_cache
    forget_token()
    stack.callback(forget_token)
    stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    after_shutdown = stack.enter_context(ExitStack())
    earlier = set(psutil.Process().children(recursive=True))
    with _environment(variables):
        _init(
            stack,
            address="local",
            _node_ip_address="127.0.0.1",
            include_dashboard=False,
            # Envs may wait rather than compute, so the machine's cores are no limit.
            num_cpus=math.ceil(config.collector.workers * config.collector.cpus_per_worker),
            num_gpus=0,
            resources={"TPU": 0},  # Or Ray would ask a metadata address.
        )
    started = set(psutil.Process().children(recursive=True)) - earlier
    after_shutdown.enter_context(start_janitor(folder, started))


def _join(config: DictConfig, folder: Path, stack: ExitStack) -> None:
    address = config.collector.address
    stage_code(config, folder)
    from ray.exceptions import RayError

    try:
        if address != "auto":  # Ray would keep trying for many minutes.
            host, _, port = address.removeprefix("ray://").rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), SECONDS_TO_CONNECT).close()
        _init(stack, address=address, runtime_env={"working_dir": str(folder)})
    except (OSError, OverflowError, RuntimeError, RayError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at collector.address={address}: {error}\nGive the "
            "address that `ray start --head` printed, or leave it out to start a local Ray."
        ) from None


def _init(stack: ExitStack, **arguments: Any) -> None:
    import ray

    stack.callback(ray.shutdown)
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(logging_level=logging.ERROR, **arguments)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # Ray puts its own in place.


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """The processes that are started inside inherit these."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
