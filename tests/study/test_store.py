"""Study folders: those of earlier releases, and damaged ones."""

import json
import shutil

import pandas as pd
import pytest
import study_helpers
from helpers import ROOT

from perfenv.study.comparison import rebuild_report
from perfenv.study.results import Study

compare, performed = study_helpers.compare, study_helpers.performed
FORMAT_1 = ROOT / "tests/stored/format-1/study"


def test_a_study_of_format_1_reports_whole(tmp_path):
    study = rebuild_report(shutil.copytree(FORMAT_1, tmp_path / "study"))
    old, new = (pd.read_csv(folder / "results.csv") for folder in (FORMAT_1, study.folder))
    pd.testing.assert_frame_equal(new.iloc[:, : old.shape[1]], old)
    assert list(new.regret.dropna()) == pytest.approx(
        list((old.samples * (old.mean_loss + 128 / 3)).dropna())
    )
    assert list(new.noise_std) == [int(variant[-1]) for variant in old.variant]
    thetas = pd.read_csv(study.folder / "thetas.csv")
    assert list(thetas.theta_0) == pytest.approx([theta[0] for theta in study.thetas.theta])
    assert set(thetas.samples) == {5}


@pytest.mark.parametrize("field", ["status", "risk", "thetas"])
def test_a_run_that_lacks_a_field_is_named_and_run_again(compare, performed, field):
    whole = compare(["keep"])
    path = min(whole.folder.glob("runs/*.json"))
    path.write_text(
        json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != field})
    )
    (error,) = Study(whole.folder).failures.error
    assert error.startswith(f"{path} is damaged (it lacks '{field}')")
    assert compare(["keep"]).frame.equals(whole.frame)
    assert len(performed) == 3


def test_a_manifest_that_lacks_a_field_is_named(compare):
    path = compare(["keep"]).folder / "study.json"
    path.write_text(path.read_text().replace('"runs"', '"walks"'))
    with pytest.raises(ValueError, match=r"study.json is damaged.*lacks 'runs'"):
        Study(path.parent)


def test_a_full_disk_is_named_and_finished_runs_are_kept(compare, performed, monkeypatch):
    def fsync(file):
        if len(performed) == 2:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr("os.fsync", fsync)
        with pytest.raises(OSError, match=r"No space left on device: '.*runs.*json'"):
            compare(["keep"])
    assert compare(["keep"]).failures.empty
    assert len(performed) == 3
