"""One run: an agent on an env, for one seed."""

import dataclasses
import functools
import threading
from importlib.metadata import version
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from perfenv.core.user_code import users_line
from perfenv.engine import checkpoints
from perfenv.study.agent_specs import AgentSpec
from perfenv.study.fingerprint import digest
from perfenv.study.former_names import accepts_former_names
from perfenv.study.manifest import Json
from perfenv.study.recording import Recorder
from perfenv.study.variants import EnvVariant

VERSION = version("perfenv")

# SB3 draws from global generators, so two runs must never share a process at once.
_ONE_AT_A_TIME = threading.Lock()
_thread_pools = functools.cache(ThreadpoolController)


@accepts_former_names
@dataclasses.dataclass
class Run:
    variant: EnvVariant
    agent: AgentSpec
    samples: int
    seed: int
    replicate: int
    tuning: bool = False
    version: str = VERSION

    arena = property(lambda self: self.variant)
    entrant = property(lambda self: self.agent)

    @functools.cached_property
    def key(self) -> str:
        """The name of its stored result: a digest of everything that the result depends on."""
        settings = [self.variant.description, self.agent.description]
        return digest(
            [*settings, self.samples, self.seed, self.replicate, self.tuning, self.version]
        )

    @property
    def expected_seconds(self) -> float:
        by_simulation = self.agent.kind == "policy" or self.variant.truth.risk is None
        scoring = 3 if by_simulation else 0.01
        return self.samples * self.agent.seconds_per_sample(self.variant) + scoring

    def perform(self) -> dict[str, Json]:
        """The record of the run. An agent's failure is part of it; the machine's is raised."""
        if self.version != VERSION:
            raise RuntimeError(f"this worker has perfenv {VERSION}: install {self.version} on it")
        # The same for every agent, so that differences are paired. Tuning has its own.
        streams = np.random.SeedSequence(self.seed, spawn_key=(int(self.tuning), self.replicate))
        env_seed, agent_seed, scoring_seed = streams.generate_state(3).tolist()
        marks = checkpoints(self.samples).tolist()
        recorder = Recorder(self.variant, marks, scoring_seed, final_only=self.tuning)
        status, cause, retry = "ok", "", False
        with _ONE_AT_A_TIME, _thread_pools().limit(limits=1):
            try:
                self.agent.learn(
                    self.variant.make(), self.samples, (env_seed, agent_seed), recorder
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
