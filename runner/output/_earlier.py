"""Lets a stored run keep its settings where a later release has changed a preset."""

import json
from contextlib import suppress
from pathlib import Path

import yaml
from omegaconf import DictConfig, OmegaConf

from refrl.runner.console import warn
from refrl.runner.settings.config import EARLIER, _differences, _stored, checked, flatten, plain


def as_begun(composed: DictConfig) -> DictConfig:
    """The checked config, with the settings of an earlier release if the run in `out` has those."""
    config = checked(composed)
    if not (config.out and composed.get(EARLIER)):
        return config
    # A folder that cannot be read is refused when it is entered.
    with suppress(yaml.YAMLError, AttributeError, ValueError, OSError):
        stored = _stored(Path(config.out).expanduser() / "config.yaml")
        kept = plain(composed[EARLIER])
        earlier = checked(OmegaConf.create(plain(OmegaConf.merge(plain(composed), kept))))
        length_moved = stored.get("steps") == earlier.steps != config.steps
        outdated = length_moved or _differences(stored, plain(config))
        if outdated and not _differences(stored, plain(earlier)):
            values = " ".join(f"{key}={json.dumps(value)}" for key, value in flatten(kept).items())
            warn(
                f"{config.out} keeps the settings that it began with: {values}. For today's, give "
                "another out."
            )
            return earlier
    return config
