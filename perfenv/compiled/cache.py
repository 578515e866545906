"""Machine code on disk, for our own kernels."""

import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@functools.cache
def _package_digest(package: str) -> str:
    folder = Path(inspect.getfile(sys.modules[package])).parent
    return digest(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py"))))


class SourceCache(caching.FunctionCache):
    """Numba's disk cache with one file to a kernel, valid while the source around it is unchanged.

    The stock cache misses on closures, and goes stale when a callee in another file changes.
    Users' code is never cached, because we cannot know what it depends on.
    """

    def __init__(self, entry: Callable[..., float], sources: list[Any]) -> None:
        super().__init__(entry)
        packages = {source.__module__.partition(".")[0] for source in [entry, *sources]}
        self._cache_file._source_stamp = sorted(map(_package_digest, packages))

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first loads its whole compiler, which is a third of a short run's time."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return codegen.magic_tuple()


@contextlib.contextmanager
def no_stock_cache() -> Iterator[None]:
    """Ignore `cache=True`: Numba's files would name a module that only we can import."""
    enable, Dispatcher.enable_caching = Dispatcher.enable_caching, lambda self: None
    try:
        yield
    finally:
        Dispatcher.enable_caching = enable
