"""What an env or an agent can get at, found by the fingerprint's walk over its code and data."""

import contextlib
import functools
import io
import itertools
import os
import random
import sqlite3
import sys
import types
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from perfenv.core.user_code import is_ours, is_users
from perfenv.study.file_reads import reader_name
from perfenv.study.fingerprint import Description, is_users_function
from perfenv.study.manifest import Json

_LONGEST_PATH = 1024
# More strings than this are data, and not names of files.
_MOST_TEXTS = 10_000
_MOST_PACKAGE_FILES = 1000
_CODE_SUFFIXES = (".py", ".pyc", ".pyi", ".so", ".pyd", ".nbi", ".nbc")
_CACHE = type(functools.cache(print))


def is_users_cache(value: Any) -> bool:
    """Whether it is a user's function under `functools.cache` or `lru_cache`."""
    return isinstance(value, _CACHE) and is_users_function(value.__wrapped__)


class Dependencies(Description):
    incidental = frozenset({"_abc_impl", "_cached_spec"})

    def __init__(self, *values: object) -> None:
        super().__init__()
        self.readers: set[str] = set()
        """The user's functions and modules, and the packages of installed envs and agents."""
        self.caches: list[Any] = []
        self.generators: list[object] = []
        self._texts = {"."}
        self.of(values)

    def named_files(self) -> set[str]:
        """Native code opens files unseen by audit hooks, so a file that is only named counts."""
        folders = [text for text in self._texts if os.path.isdir(text)]
        names = [text for text in self._texts if {".", os.sep} & set(text)]
        paths = {os.path.abspath(os.path.join(own, name)) for own in folders for name in names}
        return {path for path in paths if os.path.isfile(path) and not path.endswith(".py")}

    def _of_data(self, value: Any) -> Json:
        torch = sys.modules.get("torch")
        match value:
            case str() | Path():
                self._add_text(str(value))
            case io.IOBase():
                self._add_text(str(getattr(value, "name", "")))
            case sqlite3.Connection():
                with contextlib.suppress(sqlite3.Error):
                    for row in value.execute("PRAGMA database_list"):
                        self._add_text(str(row[2] if isinstance(row, tuple) else row["file"]))
            case np.random.Generator() | np.random.RandomState() | random.Random():
                self.generators.append(value)
            case _ if torch and isinstance(value, torch.Generator):
                self.generators.append(value)
            case np.ndarray() | pd.DataFrame():
                pass
            case types.CodeType():  # its names of variables are no names of files
                self.of(value.co_consts)
            case _:
                if is_users_cache(value):
                    self.caches.append(value)
                elif callable(value):
                    self._add_extension(sys.modules.get(getattr(value, "__module__", "")))
                return super()._of_data(value)
        return None

    def _of_code(self, code: type | types.FunctionType | types.ModuleType) -> str:
        if isinstance(code, types.FunctionType) and is_users_function(code):
            names = code.__code__.co_qualname, "<module>"
            self.readers |= {reader_name(code.__globals__, name) for name in names}
            self._add_text(os.path.dirname(code.__code__.co_filename))
        elif isinstance(code, type) and (issubclass(code, gym.Env) or hasattr(code, "ask")):
            package = code.__module__.partition(".")[0]
            if not is_ours(package) and package != "gymnasium":
                self.readers.add(package)
                self._add_package_data(sys.modules.get(package))
        elif isinstance(code, types.ModuleType):
            self._add_extension(code)
        return super()._of_code(code)

    def _add_package_data(self, package: types.ModuleType | None) -> None:
        """An installed env may have read its own files when it was imported, before the study."""
        folders = () if is_users(package) else getattr(package, "__path__", ())
        files = (file for folder in folders for file in Path(folder).rglob("*.*"))
        data = (file for file in files if file.suffix not in _CODE_SUFFIXES)
        for file in itertools.islice(data, _MOST_PACKAGE_FILES):
            self._add_text(str(file))

    def _add_extension(self, module: types.ModuleType | None) -> None:
        """One that the user builds has no version to tell that it has changed."""
        file = Path(vars(module).get("__file__") or "") if module else Path()
        if file.suffix in (".so", ".pyd") and not file.is_relative_to(sys.base_prefix):
            self._add_text("" if "site-packages" in file.parts else str(file))

    def _add_text(self, text: str) -> None:
        if len(text) <= _LONGEST_PATH and len(self._texts) < _MOST_TEXTS and text.strip(os.sep):
            self._texts.add(text)
