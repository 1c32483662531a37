"""Starts or joins the Ray that Hydra's Ray launcher then uses."""

import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.utils import env_override

from refrl.errors import InputError

# With no GPUs or TPUs to count, Ray looks for none. The sweep shares out the GPUs itself.
LOOPBACK = {
    "address": "local",
    "_node_ip_address": "127.0.0.1",
    "include_dashboard": False,
    "num_gpus": 0,
    "resources": {"TPU": 0},
    "object_store_memory": 80 * 2**20,  # Only configs pass through it.
}


def is_local(init: Any) -> bool:
    return init.get("address") in (None, "local")


@contextmanager
def connected(init: dict[str, Any], remote: dict[str, Any], jobs: int) -> Iterator[None]:
    """A local Ray stays on loopback, and neither reports usage nor looks for a cloud."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with tempfile.TemporaryDirectory() as home:
        variables = {}
        if is_local(init):
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Read when Ray is imported.
            # Without this file in its home, Ray asks the clouds' metadata addresses where it is.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
            variables = {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
            given = {key: value for key, value in init.items() if value is not None}
            init = LOOPBACK | {"num_cpus": jobs} | given
            for key in ("num_cpus", "num_gpus"):
                if remote.get(key, 0) > init[key]:  # Ray would wait for ever.
                    raise InputError(
                        f"hydra.launcher.ray.remote.{key} is for a cluster. On one machine, leave "
                        "it out and set launcher.jobs."
                    )
        with env_override(variables):
            import ray

            try:
                ray.init(**{"logging_level": "warning", **init})
            except ConnectionError as error:
                raise InputError(
                    f"Ray cannot be reached at {init['address']}: {error} "
                    "Check hydra.launcher.ray.init.address."
                ) from None
        try:
            yield
        finally:
            ray.shutdown()
