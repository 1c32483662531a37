"""Decides which of the names in a policy file may be imported and called."""

import inspect
import sys
import sysconfig
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import gymnasium as gym
from torch import nn

from refrl.envs._families import family_of
from refrl.envs.loading import import_module, load_callable
from refrl.envs.names import DMC_TASKS, check_id
from refrl.errors import InputError
from refrl.runner.settings._classes import arguments_of, load_class

# refrl and what it installs. None of their functions builds an env, but for gymnasium's `make`.
PACKAGES = {"refrl", "gymnasium", "torch", "numpy", "scipy", "mujoco", "warp", "ray", "wandb"}
PACKAGES |= {"hydra", "omegaconf", "yaml", "cloudpickle", "joblib", "submitit", "optuna", "jinja2"}
PACKAGES |= {"matplotlib", "PIL", "pygame", "imageio", "imageio_ffmpeg", "psutil", "filelock"}
PACKAGES |= {"tqdm", "sympy", "networkx", "fsspec", "requests", "pip", "setuptools"}
NO_ENV = (None, type(None), bool, int, float, str, bytes, list, dict, tuple)


def check_agent(settings: dict[str, Any], target: str, untrusted: bool) -> None:
    kind = _class("agent", target, untrusted)
    if not (issubclass(kind, nn.Module) and hasattr(kind, "act")):
        raise _refusal("agent._target_", target, "an agent")
    _check_parts("agent", settings, kind, untrusted)


def check_env(settings: dict[str, Any], untrusted: bool) -> None:
    for id in settings["tasks"] or [settings["id"]]:
        module, _, name = str(id).rpartition(":")
        _check_text("env.id", str(id))
        if module:
            _check_module("env.id", id, module, untrusted, "gymnasium.")
            import_module(module, "env.id")
        else:
            check_id(id, settings["backend"])
            if settings["backend"] == "envpool" or family_of(id):
                continue  # The id alone decides which package is imported.
        if module and name not in gym.registry:
            _check_creator("env.id", id, untrusted)
        elif untrusted and not (id in DMC_TASKS or _is_gymnasiums(gym.registry[name])):
            raise _not_own("env.id", id)
    check_wrappers("env.wrappers", settings["wrappers"], untrusted)


def check_wrappers(key: str, wrappers: list[Any], untrusted: bool) -> None:
    for wrapper in wrappers:
        reference = str(wrapper.get("id") if isinstance(wrapper, dict) else wrapper)
        if reference != "refrl.envs.atari:RandomStart":
            _check_text(key, reference)
            _check_module(key, reference, reference.partition(":")[0], untrusted, "gymnasium.")
            _check_creator(key, reference, untrusted)


def _check_parts(section: str, settings: dict[str, Any], kind: type, untrusted: bool) -> None:
    """Building checks that each extends its base, before anything is called."""
    for name, argument in arguments_of(kind).items():
        if argument.part and isinstance(part := settings.get(name), dict):
            key = f"{section}.{name}"
            _check_parts(key, part, _class(key, str(part.get("_target_")), untrusted), untrusted)


def _class(section: str, target: str, untrusted: bool) -> type:
    key = f"{section}._target_"
    _check_module(key, target, target.rpartition(".")[0], untrusted, "refrl.agents.")
    kind = load_class(section, target)
    if untrusted and not kind.__module__.startswith("refrl.agents."):
        raise _not_own(key, target)
    return kind


def _is_gymnasiums(spec: Any) -> bool:
    return str(spec.entry_point).startswith("gymnasium.envs.")


def _check_text(key: str, reference: str) -> None:
    if "${" in reference:  # It would be replaced after these checks.
        raise _refusal(key, reference, "a name")


def _check_module(key: str, reference: str, module: str, untrusted: bool, own: str) -> None:
    """Before it is imported, which already runs its code."""
    if untrusted and not f"{module}.".startswith(own):
        raise _not_own(key, reference)
    if _is_standard(module) or module.endswith(".__main__"):
        raise _refusal(key, reference, "an agent, an env or a wrapper")


def _check_creator(key: str, reference: str, untrusted: bool) -> None:
    creator = load_callable(reference, key)
    while isinstance(creator, partial):
        creator = creator.func
    home = str(getattr(creator, "__module__", None) or type(creator).__module__)
    if untrusted:
        is_env = isinstance(creator, type) and issubclass(creator, gym.Env)
        if not (is_env and home.startswith("gymnasium.")) or home == "gymnasium.wrappers.rendering":
            raise _not_own(key, reference)
    elif not _may_build_an_env(creator, home):
        raise _refusal(key, reference, "an env or a wrapper")


def _may_build_an_env(creator: Any, home: str) -> bool:
    foreign = _is_standard(home) or home.partition(".")[0] in PACKAGES
    if isinstance(creator, type):
        steps = hasattr(creator, "step") and hasattr(creator, "reset")
        makes_another = any(name in vars(creator) for name in ("__new__", "__getattr__"))
        return steps or (makes_another and not foreign)
    if foreign:
        return creator in (gym.make, gym.make_vec)
    try:
        return inspect.signature(creator).return_annotation not in NO_ENV
    except ValueError:  # Compiled code may hide its signature.
        return True


def _is_standard(module: str) -> bool:
    """Whether it is of the standard library, and not a module of the user's by the same name."""
    if (root := module.partition(".")[0]) not in sys.stdlib_module_names:
        return False
    spec = getattr(sys.modules.get(root), "__spec__", None)
    spec = spec or PathFinder.find_spec(root, [str(Path.cwd()), *sys.path])
    if not (spec and spec.has_location and spec.origin):
        return True
    return Path(spec.origin).is_relative_to(sysconfig.get_path("stdlib"))


def _refusal(key: str, reference: str, what: str) -> InputError:
    return InputError(
        f"The policy file has {key}={reference}, which cannot be {what}. It was not called. No run "
        "writes such a file, so ask where it came from."
    )


def _not_own(key: str, reference: str) -> InputError:
    return InputError(
        f"The policy file has {key}={reference}, and an untrusted one may only name refrl's agents "
        "and gymnasium's envs and wrappers. If you trust it, leave `untrusted` out."
    )
