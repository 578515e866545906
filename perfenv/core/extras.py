"""Optional dependencies."""

import importlib.util


def require_extra(module: str, extra: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ValueError(
            f"{purpose} needs the `{extra}` extra: "
            f"run pip install '.[{extra}]' in a clone of perfenv"
        )
