"""Copies of envs that hold something which cannot be copied."""

import contextlib
import multiprocessing
import pickle
import socket
import sqlite3
import tempfile
import threading

import gymnasium as gym
import numpy as np
import pytest

from perfenv import PolicyWrapper
from perfenv.envs.copies import Copier

HANDLES = {
    "lock": threading.Lock,
    "process lock": multiprocessing.Lock,
    "file": tempfile.TemporaryFile,
    "socket": socket.socket,
    "database": lambda: sqlite3.connect(":memory:"),
    "generator": lambda: (n for n in range(3)),
}


class Simulator:
    def __init__(self, handle):
        self.handle, self.level = handle, 1.0


class Holding(gym.Env):
    action_space = observation_space = gym.spaces.Box(0, 2, (1,), np.float64)

    def __init__(self, kind="lock"):
        self.simulator, self.gain = Simulator(HANDLES[kind]()), 1.0
        self.simulator.env = self

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), self.gain * self.simulator.level, False, False, {}

    def close(self):
        getattr(self.simulator.handle, "close", lambda: None)()


def registered(kind):
    spec = gym.envs.registration.EnvSpec("Holding-v0", Holding, max_episode_steps=9)
    return contextlib.closing(gym.make(spec, kind=kind))


@pytest.mark.parametrize("kind", HANDLES)
def test_a_registered_env_is_built_afresh_and_keeps_its_edits(kind):
    with registered(kind) as env:
        env.unwrapped.gain, env.unwrapped.simulator.level = 2.0, 3.0
        for copier in (Copier(env), pickle.loads(pickle.dumps(Copier(env)))):
            with contextlib.closing(copier()) as twin:
                assert twin.unwrapped.simulator.handle is not env.unwrapped.simulator.handle
                assert twin.unwrapped.simulator.env is twin.unwrapped
                twin.reset(seed=0)
                assert [twin.step(np.ones(1))[1:4] for _ in range(9)][-1] == (6, False, True)


def test_the_pilot_leaves_the_users_handle_open():
    with registered("file") as env:
        assert PolicyWrapper(env).scaling.reward_offset == 1
        assert not env.unwrapped.simulator.handle.closed


def test_what_cannot_be_built_afresh_is_named():
    with pytest.raises(ValueError, match=r"Holding\.simulator.*Register it"):
        PolicyWrapper(Holding())
    with registered("lock") as env:
        logged = gym.Wrapper(env)
        logged.guard = threading.Lock()
        with pytest.raises(ValueError, match=r"Wrapper\.guard, a lock.*that wrapper"):
            PolicyWrapper(logged)


def test_an_env_that_sees_to_its_own_handle_is_copied_by_its_own_means():
    class Careful(Holding):
        def __getstate__(self):
            return {"gain": self.gain}

    env = Careful()
    env.gain = 4.0
    assert Copier(env)().gain == 4
