"""One run: an entrant in an arena, for one seed."""

import dataclasses
import functools
import threading
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from perfenv.core.user_code import users_line
from perfenv.engine import checkpoints
from perfenv.study.arenas import Arena
from perfenv.study.entrants import Entrant
from perfenv.study.fingerprint import digest
from perfenv.study.recording import Recorder

VERSION = version("perfenv")

# SB3 draws from global generators, so two runs must never share a process at once.
_ONE_AT_A_TIME = threading.Lock()
_thread_pools = functools.cache(ThreadpoolController)


@dataclasses.dataclass
class Run:
    arena: Arena
    entrant: Entrant
    samples: int
    seed: int
    replicate: int
    tuning: bool = False
    version: str = VERSION

    @functools.cached_property
    def key(self) -> str:
        """The name of its stored result: a digest of everything that the result depends on."""
        settings = [self.arena.description, self.entrant.description]
        return digest(
            [*settings, self.samples, self.seed, self.replicate, self.tuning, self.version]
        )

    @property
    def expected_seconds(self) -> float:
        by_simulation = self.entrant.kind == "policy" or not hasattr(self.arena.problem, "risk")
        scoring = 3 if by_simulation else 0.01
        return self.samples * self.entrant.seconds_per_sample(self.arena) + scoring

    def perform(self) -> dict[str, Any]:
        """The record of the run. An agent's failure is part of it; the machine's is raised."""
        if self.version != VERSION:
            raise RuntimeError(f"this worker has perfenv {VERSION}: install {self.version} on it")
        # The same for every entrant, so that differences are paired. Tuning has its own.
        streams = np.random.SeedSequence(self.seed, spawn_key=(int(self.tuning), self.replicate))
        env_seed, agent_seed, scoring_seed = streams.generate_state(3).tolist()
        marks = checkpoints(self.samples).tolist()
        recorder = Recorder(self.arena, marks, scoring_seed, final_only=self.tuning)
        status, cause, retry = "ok", "", False
        with _ONE_AT_A_TIME, _thread_pools().limit(limits=1):
            try:
                self.entrant.learn(
                    self.arena.make(), self.samples, (env_seed, agent_seed), recorder
                )
            except (ImportError, MemoryError):
                raise
            except Exception as error:
                status, cause = _status_of(error), _cause_of(error)
                retry = isinstance(error, OSError)  # a full disk, say, may be cured by next time
        theta = None if recorder.theta is None else recorder.theta.tolist()
        return {
            "status": status,
            "error": cause,
            "retry": retry,
            "theta": theta,
            **recorder.columns,
        }


def _status_of(error: Exception) -> str:
    blew_up = isinstance(error, ArithmeticError) and not isinstance(error, ZeroDivisionError)
    return "diverged" if blew_up else "failed"


def _cause_of(error: Exception) -> str:
    line = users_line(error)
    where = f" ({Path(line.filename).name}, line {line.lineno})" if line else ""
    return f"{type(error).__name__}: {error}{where}"
