"""An edited data file, or an upgraded library, gives new results."""

import contextlib
import functools
import importlib
import os
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import study_helpers
from study_helpers import Level, Still, final

from perfenv.study import inputs
from perfenv.study.results import Study
from perfenv.study.runs import Run
from perfenv.study.store import Store

compare, performed = study_helpers.compare, study_helpers.performed
ROWS = 400
# No probe goes as far as the last step.
SMALL = {"samples": ROWS, "seeds": 2, "score_samples": 600}


def column(last):
    return np.append(np.zeros(ROWS - 1), last)


def write_text(path, last):
    np.savetxt(path, column(last))


def write_npy(path, last):
    with open(path, "wb") as file:
        np.save(file, column(last))


def query(path, statement):
    with contextlib.closing(sqlite3.connect(path, uri=True)) as connection, connection:
        return connection.execute(statement).fetchall()


def write_database(path, last):
    query(path, "CREATE TABLE IF NOT EXISTS t (x)")
    query(path, f"INSERT INTO t VALUES ({last})")


def add_file(folder, last):
    os.makedirs(f"{folder}/{last}", exist_ok=True)


def override(path):
    try:
        with open(path) as file:
            return np.loadtxt(file)[-1]
    except FileNotFoundError:
        return 1.0


READERS = {
    "loadtxt": (write_text, lambda path: np.loadtxt(path)[-1]),
    "pandas": (write_text, lambda path: pd.read_csv(path).iloc[-1, 0]),
    "memmap": (write_npy, lambda path: np.load(path, mmap_mode="r+")[-1]),
    "sqlite": (
        write_database,
        lambda path: query(f"file:{path}?mode=ro", "SELECT * FROM t")[-1][0],
    ),
    "folder": (add_file, lambda folder: max(map(float, os.listdir(folder)))),
    "new file": (lambda path, last: last == 1 or write_text(path, last), override),
    "cached": (write_text, functools.cache(lambda path: np.loadtxt(path)[-1])),
}


def late_reader(read):
    class Late(Level):
        steps = 0

        def loss(self, action):
            self.steps += 1
            return ROWS * float(read(os.environ["DATA"])) if self.steps == ROWS else 0.0

    return Late


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A file that the code does not name, so that only the audit hook can find it."""
    monkeypatch.setenv("DATA", str(tmp_path / "data"))
    return str(tmp_path / "data")


def paid(study):
    assert study.failures.empty, list(study.failures.error)
    return list(final(study).mean_loss)


@pytest.mark.parametrize(("write", "read"), READERS.values(), ids=READERS)
def test_a_file_that_is_read_late_in_a_run(compare, performed, data, write, read):
    env = late_reader(read)
    write(data, 1)
    assert paid(compare([Still], env, **SMALL)) == paid(compare([Still], env, **SMALL)) == [1, 1]
    assert len(performed) == 2
    write(data, 2)
    assert paid(compare([Still], env, **SMALL)) == [2, 2]


def test_only_the_runs_that_depend_on_a_file_are_repeated(compare, performed, data):
    class Told(Still):
        def tell(self, reward, sample):
            super().tell(reward, sample)
            if self.told == ROWS - 1:
                self.theta = np.loadtxt(os.environ["DATA"])[-1:]

    for last in (1, 2):
        write_text(data, last)
        performed.clear()
        assert compare([Told, Still], Level, **SMALL).thetas.theta[0] == last
    assert [run.agent.label for run in performed] == ["Told"] * 2


def test_a_named_file_counts_though_python_never_opens_it(compare, data, tmp_path):
    def read(_):
        program = "import sys; print(open(sys.argv[1]).read())"
        command = [sys.executable, "-ISc", program, tmp_path / "level.txt"]
        return subprocess.run(command, capture_output=True, check=True).stdout

    for level in (1, 2):
        (tmp_path / "level.txt").write_text(str(level))
        assert paid(compare([Still], late_reader(read), **SMALL)) == [level] * 2


SOURCE = """
import os, numpy as np, study_helpers
KEPT = {{}}
def read():
    return np.loadtxt(os.environ["DATA"])[-1]
{}
class Mine(study_helpers.Level):
    steps = 0
    def loss(self, action):
        self.steps += 1
        return 400 * level() if self.steps == 400 else 0.0
"""
KEEPERS = {
    "at import": "LEVEL = read()\nlevel = lambda: LEVEL",
    "in a dict": "level = lambda: KEPT.get(0) or KEPT.setdefault(0, read())",
}


@pytest.mark.parametrize("keeper", KEEPERS.values(), ids=KEEPERS)
def test_a_file_of_code_that_keeps_its_data_is_imported_afresh(compare, data, tmp_path, keeper):
    (tmp_path / "mine.py").write_text(SOURCE.format(keeper))
    for last in (1, 2):
        write_text(data, last)
        assert paid(compare([Still], f"{tmp_path}/mine.py:Mine", **SMALL)) == [last] * 2


def test_an_installed_env_that_read_its_data_before_the_study(compare, tmp_path, monkeypatch):
    package = tmp_path / "site-packages/installed"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(SOURCE.format(KEEPERS["at import"]))
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setenv("DATA", str(package / "levels.txt"))
    for last in (1, 2):
        write_text(package / "levels.txt", last)
        env = importlib.import_module("installed").Mine
        assert paid(compare([Still], env, **SMALL)) == [last] * 2
        del sys.modules["installed"]


def test_old_contents_that_cannot_be_cleared_are_refused(compare, data):
    kept = {}
    env = late_reader(lambda path: kept.get(0) or kept.setdefault(0, np.loadtxt(path)[-1]))
    write_text(data, 1)
    compare([Still], env, **SMALL)
    write_text(data, 2)
    with pytest.raises(RuntimeError, match=r"data is not as the env or agent read it.*Restart"):
        compare([Still], env, **SMALL)
    kept.clear()  # as a restart would
    assert paid(compare([Still], env, **SMALL)) == [2, 2]


@pytest.mark.slow
def test_workers_that_keep_a_file_are_replaced(compare, data):
    def read(path):  # where nothing that travels with a run can clear it
        return vars(sys).get("kept_level") or vars(sys).setdefault(
            "kept_level", np.loadtxt(path)[-1]
        )

    for last in (1, 2):
        write_text(data, last)
        assert (
            paid(compare([Still], late_reader(read), **SMALL | {"seeds": 4, "jobs": 2}))
            == [last] * 4
        )


def test_a_file_edited_during_a_study_is_not_mixed(compare, data, monkeypatch):
    write_text(data, 1)
    add = Store.add
    monkeypatch.setattr(Store, "add", lambda *run: (add(*run), write_text(data, 2)))
    assert paid(compare([Still], late_reader(READERS["loadtxt"][1]), **SMALL)) == [2, 2]


@pytest.mark.parametrize(("done", "reported"), [(0, [1, 1]), (1, [2, np.nan])])
def test_an_interrupted_rerun_loses_and_mixes_nothing(compare, data, monkeypatch, done, reported):
    def perform(run, perform=Run.perform):
        if run.score_samples and run.replicate == done:
            raise KeyboardInterrupt
        return perform(run)

    env = late_reader(READERS["loadtxt"][1])
    write_text(data, 1)
    folder = compare([Still], env, **SMALL).folder
    write_text(data, 2)
    with monkeypatch.context() as patch:
        patch.setattr(Run, "perform", perform)
        with pytest.raises(KeyboardInterrupt):
            compare([Still], env, **SMALL)
    assert list(final(Study(folder)).mean_loss) == pytest.approx(reported, nan_ok=True)
    write_text(data, 1)
    assert paid(compare([Still], env, **SMALL)) == [1, 1]


def test_a_copied_project_goes_by_its_own_data(compare, performed, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", "data")
    env, options = late_reader(READERS["loadtxt"][1]), SMALL | {"out": "study"}
    (tmp_path / "first").mkdir()
    monkeypatch.chdir(tmp_path / "first")
    write_text("data", 1)
    compare([Still], env, **options)
    monkeypatch.chdir(shutil.copytree(tmp_path / "first", tmp_path / "copy"))
    assert (paid(compare([Still], env, **options)), len(performed)) == ([1, 1], 2)
    write_text("data", 2)
    assert paid(compare([Still], env, **options)) == [2, 2]


def test_logs_and_scratch_files_repeat_no_run(compare, performed, data, tmp_path):
    def read(path):
        with open(tmp_path / "run.log", "a") as log:
            print("read", file=log)
        write_text(path, 1)
        return np.loadtxt(path)[-1]

    env = late_reader(read)
    for _ in range(3):
        assert paid(compare([Still], env, **SMALL)) == [1, 1]
    assert len(performed) == 2


def test_an_upgraded_library_repeats_the_runs_that_had_it_loaded(compare, performed, monkeypatch):
    installed = inputs._version
    for upgraded, runs in (("", 2), ("ruff", 2), ("numpy", 4)):
        monkeypatch.setattr(
            inputs, "_version", lambda n, new=upgraded: installed(n) + "1" * (n == new)
        )
        compare([Still], Level, **SMALL)
        assert len(performed) == runs


@pytest.mark.parametrize("keep", [lambda load: load, functools.cache], ids=["read", "cached"])
@pytest.mark.parametrize("change", ["override", "folder"])
def test_an_env_that_turns_to_another_file(compare, performed, data, monkeypatch, keep, change):
    load = keep(lambda path: np.loadtxt(path)[-1])

    class Loaded(late_reader(None)):
        def __init__(self):
            super().__init__()
            new, old = (os.path.join(os.environ["DATA"], name) for name in ("new", "old"))
            self.level = load(new if os.path.exists(new) else old)

        def loss(self, action):
            self.steps += 1
            return ROWS * self.level * (self.steps == ROWS)

    os.makedirs(f"{data}/other")
    write_text(f"{data}/old", 1)
    for _ in range(2):
        assert (paid(compare([Still], Loaded, **SMALL)), len(performed)) == ([1, 1], 2)
    if change == "folder":
        monkeypatch.setenv("DATA", f"{data}/other")
    write_text(f"{data}/other/old" if change == "folder" else f"{data}/new", 2)
    assert paid(compare([Still], Loaded, **SMALL)) == [2, 2]


def test_a_variable_that_names_another_file_late_in_a_run(compare, performed, data, monkeypatch):
    env = late_reader(READERS["loadtxt"][1])
    for name, last, runs in (("a", 1, 2), ("copy", 1, 2), ("b", 2, 4), ("a", 1, 6)):
        write_text(data + name, last)
        monkeypatch.setenv("DATA", data + name)
        assert (paid(compare([Still], env, **SMALL)), len(performed)) == ([last] * 2, runs)
