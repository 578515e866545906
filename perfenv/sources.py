"""Users' code: finding it by name, and sending it to workers that do not have the file."""

import hashlib
import importlib
import importlib.util
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from perfenv.arguments import unknown

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def load(reference: str, base: Path) -> Any:
    """What `my_file.py:Name` or `module:Name` names. Both are looked for in the folder `base`."""
    source, _, name = reference.rpartition(":")
    is_file = source.endswith(".py")
    path = (base / source).resolve()
    if is_file and not path.is_file():
        raise ValueError(f"{reference!r} names a file that does not exist: {path}")
    folder = str(path.parent if is_file else base.resolve())
    before = set(sys.modules)
    sys.path.insert(0, folder)
    try:
        module = _run_file(path) if is_file else importlib.import_module(source)
    except Exception as error:
        raise ValueError(f"cannot import {source}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    for imported in [module, *(sys.modules[new] for new in set(sys.modules) - before)]:
        if is_users(imported) and Path(str(imported.__file__)).is_relative_to(folder):
            cloudpickle.register_pickle_by_value(imported)
    if not hasattr(module, name):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise unknown(f"class in {source}", name, classes)
    return getattr(module, name)


def _run_file(path: Path) -> ModuleType:
    source = path.read_bytes()
    # Named by content, so that an edited file is read again and a moved one is the same.
    name = f"{path.stem}_{hashlib.sha256(source).hexdigest()[:12]}".replace(".", "_")
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def is_users(module: ModuleType | None) -> bool:
    """Whether a module is the user's own, and not an installed library."""
    return module is not None and _is_users(module.__name__, getattr(module, "__file__", None))


def users_line(error: Exception) -> traceback.FrameSummary | None:
    """The last line of the user's own code that `error` passed through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if _is_users(frame.f_globals.get("__name__", ""), frame.f_globals.get("__file__")):
            return traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)
    return None


def _is_users(module: str, file: str | None) -> bool:
    if module.partition(".")[0] in ("perfenv", "agents"):
        return False
    if not file:
        return module == "__main__"
    path = Path(file)
    standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return path.suffix == ".py" and not standard and _LIBRARY_FOLDERS.isdisjoint(path.parts)


def send_with_runs(*values: Any) -> None:
    """Have the users' modules that define `values` travel with each run."""
    for value in values:
        module = sys.modules.get(getattr(value, "__module__", ""))
        if module and is_users(module) and module.__name__ != "__main__":
            cloudpickle.register_pickle_by_value(module)


def require_extra(module: str, extra: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ValueError(
            f"{purpose} needs the `{extra}` extra: "
            f"run pip install '.[{extra}]' in a clone of perfenv"
        )
