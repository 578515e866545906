"""The `spec` of our envs, which must mean the same after `to_json`, where tuples become lists."""

import dataclasses
from typing import Any

from gymnasium.envs.registration import EnvSpec

from perfenv.core.bounds import is_scipy_bounds, is_two_pairs
from perfenv.core.problem import shaped_box


class PortableSpec:
    """A descriptor. Gymnasium sets `spec` after it has made the env, from the user's keywords."""

    def __get__(self, env: Any, owner: type | None = None) -> Any:
        return None if env is None else vars(env).get("spec")

    def __set__(self, env: Any, spec: EnvSpec | None) -> None:
        given = None if spec is None else spec.kwargs.get("bounds")
        if spec is not None and (is_two_pairs(given) or is_scipy_bounds(given)):
            low, high = shaped_box(env.problem)
            named = {"low": low.tolist(), "high": high.tolist()}
            spec = dataclasses.replace(spec, kwargs=spec.kwargs | {"bounds": named})
        vars(env)["spec"] = spec
