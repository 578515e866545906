"""The same results however a study is run, interrupted or shared."""

import os
import signal
import subprocess
import sys
import time

import pytest
from distributed import LocalCluster
from helpers import python

from perfenv.study import execute
from perfenv.study.execute import Executor
from perfenv.study.plan import make_plan
from perfenv.study.store import Store

SOURCE = '''
import os, time
from dataclasses import dataclass
import agents, perfenv

@dataclass(frozen=True)
class Mine(perfenv.problems.Quartic):
    noise_std: float = 2.0

class Marked(agents.SPSA):
    """Where the test sets up a gate, a run past its probe takes a ticket, or waits for good."""
    admitted = False

    def ask(self):
        gate = os.environ.get("GATE")
        while gate and self.samples > 100 and not self.admitted:
            try:
                os.remove(os.path.join(gate, os.listdir(gate)[0]))
                self.admitted = True
            except (IndexError, FileNotFoundError):
                with open(gate + ".pid", "w") as file:
                    file.write(str(os.getpid()))
                time.sleep(0.05)
        return super().ask()
'''


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("execution")
    (folder / "mine.py").write_text(SOURCE)
    return folder


def command(out, *options, agents="dfo,mine:Marked", seeds="4"):
    study = f"compare mine.py:Mine --agents {agents} --samples 300 --seeds {seeds}"
    return ["-m", "perfenv", *study.split(), "--out", str(out), *options]


def results(folder, out, *options, **settings):
    finished = python(*command(out, *options, **settings), cwd=folder)
    assert finished.returncode == 0, finished.stderr
    return (out / "results.csv").read_text()


def test_one_job_two_jobs_and_a_cluster_agree(folder, tmp_path):
    study = {"agents": "dfo,mine:Marked,ppo", "seeds": "2"}
    alone = results(folder, tmp_path / "one", "--jobs", "1", **study)
    assert alone.count(",ok,") == alone.count("\n") - 1
    assert results(folder, tmp_path / "two", "--jobs", "2", **study) == alone
    # Its workers start outside `folder`, so they cannot import mine.py.
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert (
            results(folder, tmp_path / "dask", "--scheduler", cluster.scheduler_address, **study)
            == alone
        )


def test_killing_a_worker_or_the_command_loses_nothing(folder, tmp_path):
    out, gate = tmp_path / "study", tmp_path / "gate"
    gate.mkdir()
    for ticket in ("first", "second"):
        (gate / ticket).touch()
    environment = os.environ | {"GATE": str(gate)}

    def waiting_worker(other_than=None):
        for _ in range(2000):
            pid = gate.with_suffix(".pid").read_text() if gate.with_suffix(".pid").exists() else ""
            if pid and pid != other_than and len(list(out.glob("runs/*.json"))) >= 2:
                return pid
            assert process.poll() is None, "the study ended before a worker came to wait"
            time.sleep(0.1)
        raise TimeoutError

    arguments = [sys.executable, *command(out, "--jobs", "2")]
    with subprocess.Popen(
        arguments, cwd=folder, env=environment, stderr=subprocess.DEVNULL
    ) as process:
        try:
            os.kill(int(victim := waiting_worker()), signal.SIGKILL)
            second = python(*command(out), cwd=folder)
            assert second.returncode == 2
            assert "another command is using" in second.stderr
            gate.with_suffix(".pid").unlink()
            waiting_worker(other_than=victim)
            assert process.poll() is None
        finally:
            process.kill()
    stored = {path: path.stat().st_mtime_ns for path in (out / "runs").glob("*.json")}
    assert 2 <= len(stored) < 8
    assert results(folder, out, "--jobs", "1") == results(
        folder, tmp_path / "uninterrupted", "--jobs", "1"
    )
    assert all(path.stat().st_mtime_ns == written for path, written in stored.items())


def test_a_scheduler_that_goes_away_gets_one_line_and_loses_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(execute, "_SCHEDULER_SECONDS", 3)
    store = Store(tmp_path)
    plan = make_plan({"envs": "Quartic-v0", "agents": "keep", "samples": 9, "seeds": 300}, tmp_path)
    runs = plan.runs(*plan.pairings[0])
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        executor = Executor(None, cluster.scheduler_address)
        with pytest.raises(RuntimeError, match=r"scheduler at tcp://127.0.0.1:\d+ went away"):
            executor.complete(runs, store, lambda run: cluster.close())
        executor.close()
    assert 0 < sum(store.has(run.key) for run in runs) < 300
