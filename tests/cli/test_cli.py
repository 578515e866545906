import sys

import pytest
from helpers import BUILT_INS, python

import agents
from perfenv.cli import main


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    def run(line):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["perfenv", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_list_names_everything(command):
    code, printed, _ = command("list")
    assert code == 0
    assert all(name in printed for name in [*BUILT_INS, *agents.STUDY_NAMES, "td3-blind"])


def test_check_sets_fields_and_fails_on_a_finding(command, tmp_path):
    code, printed, _ = command("check Quartic-v0 --set mixing_rate=0.25 --set bounds=[-5,7]")
    assert code == 0
    assert "mixing rate is 0.25" in printed
    (tmp_path / "wrong.py").write_text(
        "import perfenv\nclass Wrong(perfenv.problems.Quartic):\n    optimum = (-2.0,)\n"
    )
    code, printed, _ = command("check wrong.py:Wrong")
    assert code == 1
    assert "FAILED  optimum" in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "compare Prizing-v0 --agents dfo --samples 10 --out o",
            "Did you mean 'perfenv/Pricing-v0'",
        ),
        ("compare Pricing-v0 --agents dfo --samples 0 --out o", "samples must"),
        ("compare Pricing-v0 --out o", "give --agents and --samples"),
        ("compare broken.toml --out o", "must be TOML"),
        ("compare typo.toml --out o", "Did you mean 'samples'"),
        ("check Pricing-v0 --set mixing_rate", "FIELD=VALUE"),
        ("check json:Decoder", "Did you mean 'JSONDecoder'"),
        ("report o", "no study.json"),
    ],
)
def test_mistakes_get_one_line(command, tmp_path, line, message):
    (tmp_path / "broken.toml").write_text("samples = ")
    (tmp_path / "typo.toml").write_text("sample = 10")
    code, _, error = command(line)
    assert (code, error.count("\n")) == (2, 1)
    assert message in error
    assert not (tmp_path / "o").exists()


def test_another_package_named_agents_leaves_the_envs_working(tmp_path):
    (tmp_path / "agents.py").touch()
    finished = python("-m", "perfenv", "list", cwd=tmp_path)
    assert "perfenv/Pricing-v0" in finished.stdout
    assert finished.stderr.startswith("perfenv: another package named `agents`")
    assert finished.stderr.count("\n") == 1
