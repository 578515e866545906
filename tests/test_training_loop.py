"""`run`'s checkpoints, callback, bar and logs, and Ctrl-C."""

import concurrent.futures
import contextlib
import functools
import importlib.util
import itertools
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from episodic_envs import Churn
from helpers import Recording, agent_for, make
from numpy.testing import assert_allclose, assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import agents
import perfenv
from perfenv.engine import interrupts
from perfenv.engine.curve import schedule


class Hill:
    """A user's agent, which counts nothing and draws at each `ask`."""

    def __init__(self):
        self.theta, self.best, self.rng = np.array([5.0]), -np.inf, np.random.default_rng(0)

    def ask(self):
        self.probe = np.clip(self.theta + self.rng.normal(0, 0.1), 1, 10)
        return self.probe

    def tell(self, reward, sample):
        self.theta = self.theta + 0.001 * reward * (self.probe - self.theta)


def pricing(name="dfo", seed=0):
    env = make("Pricing")
    return agent_for(name, env, seed), env


def churn(name=None, seed=0):
    env = Recording(Churn())
    env.reset(seed=seed)
    return Hill() if name is None else agent_for(name, env, objective="return"), env


def table(folder):
    return pd.read_csv(folder / "progress.csv")


@pytest.mark.parametrize("name", ["dfo", "spsa"])
def test_no_option_changes_a_number_or_the_engine(name, tmp_path, capsys):
    plain, seen = perfenv.run(*pricing(name), 1000), []
    options = {"every": 7, "callback": seen.append, "progress_bar": True, "log": tmp_path}
    result = perfenv.run(*pricing(name), 1000, **options)
    assert [own.samples[-1] for own in seen] == [*result.samples] == [*range(7, 1000, 7), 1000]
    assert result.engine == "compiled"
    for field in ("thetas", "mean_loss", "deployments"):
        assert_array_equal(getattr(result, field)[-1], getattr(plain, field)[-1])
    assert_array_equal([own.theta for own in seen], result.thetas)
    printed = capsys.readouterr()
    assert (printed.out, "1,000/1,000 samples" in printed.err) == ("", True)


@pytest.mark.parametrize("go_on", [None, True, 0])
@pytest.mark.parametrize("stop", [False, np.False_])
def test_false_stops_a_huge_budget_with_a_true_result(go_on, stop):
    agent, env = pricing()
    result = perfenv.run(
        agent, env, 1e15, every=1, callback=lambda r: go_on if r.samples[-1] < 50 else stop
    )
    whole = perfenv.run(*pricing(), 50, every=1)
    assert agent.samples == env.unwrapped.chain.taken == 50
    for field in ("theta", "samples", "thetas", "mean_loss", "deployments"):
        assert_array_equal(getattr(result, field), getattr(whole, field))


def test_checkpoints_fall_on_multiples_of_the_stride():
    assert [*schedule(320, 100, 16)] == [112, 208, 304, 320]
    assert [*schedule(48, 1, 16)] == [16, 32, 48]
    assert [*schedule(160, None, 16)] == [16, 32, 48, 64, 80, 112, 128, 160]


@pytest.mark.parametrize(
    "options", [{"every": 0}, {"every": 2.5}, {"callback": [print]}, {"log": True}, {"log": ""}]
)
def test_a_bad_option_is_named_before_any_step(options):
    env = Recording(make("Pricing"))
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(options))} must"):
        perfenv.run(agent_for("dfo", env), env, 10, seed=0, **options)
    assert (env.resets, env.actions) == (0, [])


def test_a_log_needs_its_extra(tmp_path, monkeypatch):
    agent, env = pricing()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match="needs the `tensorboard` extra"):
        perfenv.run(agent, env, 10, log=tmp_path / "tb")
    assert (agent.samples, [*tmp_path.iterdir()]) == (0, [])


def test_both_logs_hold_what_was_paid(tmp_path):
    env = Recording(make("Pricing"))
    result = perfenv.run(agent_for("dfo", env), env, 300, every=100, log=tmp_path)
    rows, events = table(tmp_path), EventAccumulator(str(tmp_path)).Reload()
    assert_allclose(rows["recent_loss"], -np.reshape(env.rewards, (3, 100)).mean(axis=1))
    assert_allclose(rows["mean_loss"], result.mean_loss)
    assert_allclose(rows.filter(like="theta/"), result.thetas)
    points = [(point.step, point.value) for point in events.Scalars("run/recent_loss")]
    assert_allclose(points, rows[["samples", "recent_loss"]], rtol=1e-6)


@pytest.mark.parametrize(
    "pair", [pricing, functools.partial(churn, "spsa"), churn], ids=["ours", "return", "user's"]
)
def test_an_agent_goes_on_with_its_own_log_and_spares_anothers(pair, tmp_path):
    first, second = pair(), pair(seed=1)
    for (agent, env), samples in [(first, 2000), (second, 3000), (first, 1000), (second, 2000)]:
        perfenv.run(agent, env, samples, every=1000, log=tmp_path)
    for folder, count in [(tmp_path, 3), (tmp_path / "run_2", 5)]:
        steps = [p.step for p in EventAccumulator(str(folder)).Reload().Scalars("theta/0")]
        assert [*table(folder)["samples"]] == steps == [1000 * (i + 1) for i in range(count)]


def test_a_log_resumed_from_an_earlier_save_does_not_run_backwards(tmp_path):
    agent, env = pricing()
    perfenv.run(agent, env, 100, every=100, log=tmp_path)
    agent.save(tmp_path / "agent")
    for own in (agent, agents.load(tmp_path / "agent")):
        perfenv.run(own, env, 100, every=100, log=tmp_path)
    assert [*table(tmp_path)["samples"], *table(tmp_path / "run_2")["samples"]] == [100, 200, 200]


def test_another_programs_log_is_left_alone(tmp_path):
    (tmp_path / "progress.csv").write_text(theirs := "time/fps\n12\n")
    perfenv.run(*pricing(), 10, log=tmp_path)
    assert (tmp_path / "progress.csv").read_text() == theirs
    assert table(tmp_path / "run_2")["samples"].iloc[-1] == 10


@pytest.fixture
def listening():
    """A shell's background job, and so its children, start with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@contextlib.contextmanager
def ctrl_c_at(moment):
    """Sends SIGINT twice, at that call or return of a function. Yields their counter."""
    moments = itertools.count()

    def profile(*_):
        if next(moments) == moment:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(profile)
    try:
        yield moments
    finally:
        sys.setprofile(None)


@pytest.mark.usefixtures("listening")
@pytest.mark.parametrize(
    ("pair", "engine"),
    [
        *itertools.product(
            [functools.partial(pricing, name) for name in ("dfo-plus", "cma", "2pt-i")],
            ["step", "compiled"],
        ),
        (functools.partial(churn, "spsa"), "step"),
        (churn, "step"),
    ],
)
def test_after_ctrl_c_at_any_moment_it_goes_on_as_if_unbroken(pair, engine, tmp_path, monkeypatch):
    monkeypatch.setattr(interrupts, "_SECONDS_TO_INSIST", np.inf)
    run = functools.partial(perfenv.run, engine=engine, every=50)
    unbroken, (agent, env) = run(*pair(), 600).theta, pair()
    with ctrl_c_at(None) as moments:
        run(agent, env, 300)
    stops = set()
    for moment in np.random.default_rng(0).integers(next(moments) * 0.9, size=12):
        agent, env = pair()
        with pytest.raises(KeyboardInterrupt), ctrl_c_at(moment):
            run(agent, env, 1e12)
        taken = len(env.actions) if isinstance(env, Recording) else env.unwrapped.chain.taken
        if isinstance(agent, agents.Agent):
            agent.save(tmp_path / "agent")
            agent = agents.load(tmp_path / "agent", env)
        assert_array_equal(run(agent, env, 600 - taken).theta, unbroken)
        stops.add(taken)
    assert len(stops) > 1


class Signalling(Recording):
    signals = 1

    def step(self, action):
        outcome = super().step(action)
        for _ in range(self.signals if len(self.actions) == 25 else 0):
            signal.raise_signal(signal.SIGINT)
        return outcome


@pytest.mark.usefixtures("listening")
def test_ctrl_c_stops_after_its_step_and_the_log_goes_on(tmp_path):
    agent = agent_for("dfo", env := Signalling(make("Pricing")))
    with pytest.raises(KeyboardInterrupt):
        perfenv.run(agent, env, 100, every=20, log=tmp_path)
    perfenv.run(agent, env, 20, every=20, log=tmp_path)
    assert [*table(tmp_path)["samples"]] == [20, 25, 45]


@pytest.mark.usefixtures("listening")
def test_a_later_second_ctrl_c_breaks_into_a_step(monkeypatch):
    monkeypatch.setattr(interrupts.time, "monotonic", itertools.count(0, 0.6).__next__)
    agent = agent_for("dfo", env := Signalling(make("Pricing")))
    env.signals = 2
    with pytest.raises(KeyboardInterrupt):
        perfenv.run(agent, env, 100)
    assert agent.samples == 24


@pytest.mark.usefixtures("listening")
def test_ctrl_c_does_not_wait_for_a_callback():
    def callback(result):
        signal.raise_signal(signal.SIGINT)
        pytest.fail("the callback went on")

    with pytest.raises(KeyboardInterrupt):
        perfenv.run(*pricing(), 100, callback=callback)


@pytest.mark.usefixtures("listening")
def test_a_users_own_handler_is_called_between_steps():
    agent, seen = agent_for("dfo", env := Signalling(make("Pricing"))), []
    before = signal.signal(signal.SIGINT, lambda *_: seen.append(agent.samples))
    result = perfenv.run(agent, env, 100, every=50)
    signal.signal(signal.SIGINT, before)
    assert (seen, [*result.samples]) == ([25], [50, 100])


def test_it_runs_off_the_main_thread(tmp_path):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        future = pool.submit(perfenv.run, *pricing(), 100, progress_bar=True, log=tmp_path)
    assert_array_equal(future.result().thetas, perfenv.run(*pricing(), 100).thetas)
