"""From an id to an environment."""

import runpy
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium

from policyloop.robot.errors import ConfigError

Env = gymnasium.Env[Any, Any]


def make(name: str, options: Mapping[str, Any]) -> tuple[Env, int | None]:
    """The environment and its time limit. The loop keeps that limit, so that `max_ticks` can change it."""
    source, _, registered = name.rpartition(":")
    options = dict(options)
    limit = options.pop("max_episode_steps", None)
    try:
        _register(source, registered)
        env = gymnasium.make(registered, max_episode_steps=-1, disable_env_checker=True, **options)
    except gymnasium.error.UnregisteredEnv as error:
        raise ConfigError(
            f"{error} If a package or a file of yours registers it, write backend.id=PACKAGE:{registered} "
            f"or backend.id=my_file.py:{registered}."
        ) from error
    except ModuleNotFoundError as error:
        raise ConfigError(f"'{name}' needs the module {error.name}, which is not installed.") from error
    except Exception as error:  # An environment may refuse its options with any exception.
        raise ConfigError(f"Cannot make '{name}': {type(error).__name__}: {error}") from error
    assert env.spec is not None
    return env, limit or gymnasium.spec(env.spec.id).max_episode_steps


def _register(source: str, registered: str) -> None:
    namespace, slash, _ = registered.partition("/")
    if source.endswith(".py"):
        runpy.run_path(str(Path(source).expanduser()))
    elif source:
        import_module(source)
    elif slash and registered not in gymnasium.registry and namespace.isidentifier() and find_spec(namespace):
        import_module(namespace)  # Such as gym_aloha/AlohaInsertion-v0.
