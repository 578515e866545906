"""Every way of naming an env, resolved to a problem or to a maker of plain Gymnasium envs."""

import copy
import functools
import importlib
from pathlib import Path
from typing import Any

import gymnasium as gym

from perfenv.core.arguments import unknown
from perfenv.core.problem import Problem, with_fields
from perfenv.envs import loading
from perfenv.envs.env import PerformativeEnv
from perfenv.envs.registry import build, registered
from perfenv.envs.stepping import bare_chain


def resolve(
    source: object, fields: dict[str, Any], base: Path
) -> tuple[str, Problem | functools.partial[gym.Env]]:
    """A name for `source`, and its problem or else a function that makes the plain env."""
    if isinstance(source, str | Path) and str(source).lower().endswith(".json"):
        from perfenv.problems import shop_file

        return Path(source).stem, resolve(shop_file.load_problem(base / source), fields, base)[1]
    if isinstance(source, str):
        if ":" in source and source.rpartition(":")[2].isidentifier():
            return resolve(loading.load(source, base), fields, base)
        id = _full_id(source)
        if id in registered():
            return id, resolve(registered()[id], fields, base)[1]
        return id, functools.partial(gym.make, gym.spec(id), **fields)
    if isinstance(source, type) and issubclass(source, Problem):
        if isinstance(fields.get("data"), str) and (base / fields["data"]).is_file():
            fields = fields | {"data": str(base / fields["data"])}
        return source.__name__, build(source, fields)
    ours = isinstance(source, gym.Env) and isinstance(source.unwrapped, PerformativeEnv)
    if isinstance(source, gym.Env) and ours and (chain := bare_chain(source)):
        name, problem = resolve(chain.timeline[0][1], fields, base)
        return source.spec.id if source.spec else name, problem
    if isinstance(source, Problem):
        return type(source).__name__, with_fields(source, fields) if fields else source
    if isinstance(source, gym.Env) and not fields:
        name = source.spec.id if source.spec else type(source.unwrapped).__name__
        return name, functools.partial(copy.deepcopy, source)
    if callable(source):
        return getattr(source, "__name__", "env"), functools.partial(source, **fields)
    raise ValueError(
        "env must be an id, 'my_file.py:Class', 'module:Class', a Problem, or a Gymnasium env "
        f"(as a class, if it takes fields); got {source!r}"
    )


def _full_id(id: str) -> str:
    if id.lower().endswith(".toml"):
        raise ValueError(f"{id} is a study file, not an env: run `perfenv compare {id} --out DIR`")
    module, _, name = id.rpartition(":")
    if module:
        importlib.import_module(module)
    for candidate in (name, f"perfenv/{name}"):
        if candidate in gym.registry:
            return candidate
    raise unknown("env id", id, registered())
