"""Getting runs done: in this process, on all cores through joblib, or on a Dask cluster."""

import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from typing import Any

import cloudpickle
import joblib

from perfenv.core.arguments import whole_number
from perfenv.core.extras import require_extra
from perfenv.study.runs import Run
from perfenv.study.store import Store

Finished = Iterator[tuple[str, dict[str, Any]]]
_RESTARTS = 3


class Executor:
    """Performs the runs that `store` lacks, and stores each as it ends. Workers need no disk."""

    def __init__(self, jobs: int | None, scheduler: str | None) -> None:
        self.workers = (
            joblib.cpu_count() if jobs in (None, -1) else whole_number("jobs", jobs, maximum=4096)
        )
        self._client: Any = None
        if scheduler is not None:
            require_extra("distributed", "cluster", "a scheduler")
            from distributed import Client

            try:
                self._client = Client(scheduler, timeout=10, set_as_default=False)
            except (OSError, ValueError):
                raise ValueError(
                    f"no Dask scheduler answers at {scheduler}: start one with `dask scheduler`"
                ) from None
            self.workers = len(self._client.nthreads())

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def require_sendable(self, runs: list[Run]) -> None:
        if self._client is not None or self.workers > 1:
            for run in runs:
                _pack(run)

    def complete(self, runs: list[Run], store: Store, on_finish: Callable[[Run], None]) -> None:
        longest_first = sorted(runs, key=lambda run: -run.expected_seconds)
        missing = {run.key: run for run in longest_first if not store.has(run.key)}
        for _ in range(_RESTARTS):
            try:
                for key, record in self._perform(list(missing.values())):
                    store.add(key, record)
                    on_finish(missing.pop(key))
                return
            except BrokenExecutor:  # a worker was killed: start new ones
                continue
        raise RuntimeError(
            "the workers keep dying, perhaps for lack of memory or in an agent's native code. "
            "Finished runs are stored: run the same command to go on, with fewer jobs if need be."
        )

    def _perform(self, runs: list[Run]) -> Finished:
        if self._client is not None:
            return self._on_cluster(runs)
        if self.workers == 1 or len(runs) < 2:
            return ((run.key, run.perform()) for run in runs)
        with joblib.parallel_config("loky", inner_max_num_threads=1):
            parallel = joblib.Parallel(
                self.workers,
                return_as="generator_unordered",
                batch_size=1,
                initializer=_end_with_parent,
                initargs=(os.getpid(),),
            )
        return parallel(joblib.delayed(_perform_packed)(_pack(run)) for run in runs)

    def _on_cluster(self, runs: list[Run]) -> Finished:
        from distributed import KilledWorker, as_completed

        futures = as_completed(
            self._client.map(_perform_packed, list(map(_pack, runs)), pure=False),
            loop=self._client.loop,
        )
        try:
            for future in futures:
                yield future.result()
        except KilledWorker as error:
            raise BrokenExecutor from error


def _pack(run: Run) -> bytes:
    try:
        return cloudpickle.dumps(run)
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(
            f"{run.agent.label} on {run.variant.title} cannot be sent to a worker ({error}): "
            "make it picklable, or use jobs=1"
        ) from None


def _perform_packed(packed: bytes) -> tuple[str, dict[str, Any]]:
    run = pickle.loads(packed)
    return run.key, run.perform()


def _end_with_parent(parent: int) -> None:
    """A killed command cannot stop its workers, so each watches for that itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
