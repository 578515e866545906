"""Telling the user's own code from ours and from installed libraries."""

import contextlib
import functools
import sysconfig
import traceback
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def is_ours(module: str) -> bool:
    return module.partition(".")[0] in ("perfenv", "agents")


def is_users(module: ModuleType | None) -> bool:
    """Whether a module is the user's own, and not an installed library."""
    if not isinstance(module, ModuleType):
        return False
    members = vars(module)
    if not members.get("__file__") and (folders := list(members.get("__path__") or ())):
        # A folder with no __init__.py.
        return any(_is_users(module.__name__, f"{folder}/__init__.py") for folder in folders)
    return _is_users(module.__name__, members.get("__file__"))


def users_line(error: BaseException) -> traceback.FrameSummary | None:
    """The last line of the user's own code that `error` passed through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if _is_users(frame.f_globals.get("__name__", ""), frame.f_globals.get("__file__")):
            return traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)
    return None


@functools.cache
def _is_users(module: str, file: str | None) -> bool:
    if is_ours(module):
        return False
    if not file:
        return module == "__main__"
    path = Path(file)
    standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return path.suffix == ".py" and not standard and _LIBRARY_FOLDERS.isdisjoint(path.parts)


@functools.lru_cache(4096)
def names_in(code: CodeType) -> list[str]:
    """The global and attribute names that `code` uses, with those of the code nested in it."""
    inner = (const for const in code.co_consts if isinstance(const, CodeType))
    return sorted(set(code.co_names).union(*map(names_in, inner)))


def closed_over(function: FunctionType) -> list[object]:
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            values.append(cell.cell_contents)
    return values
