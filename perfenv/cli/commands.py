"""The `perfenv` command: parsing and printing only."""

import inspect
import sys
import textwrap
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from perfenv.envs.lookup import resolve
from perfenv.envs.registry import registered
from perfenv.measure import checks

app = typer.Typer(
    help="Performative prediction on Markov chains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Jobs = Annotated[int | None, typer.Option(help="Processes to use.  [default: all cores]")]
Fields = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="FIELD=VALUE", help="Set a field of the env. Repeatable."),
]


@app.command("list")
def list_all() -> None:
    """Show the environments and the agents."""
    envs = [(id, _summary(problem)) for id, problem in registered().items()]
    _print_table("Environments", ["Id", "Problem"], envs)
    from perfenv.study.agent_specs import catalogue

    rows = [(name, needs, _summary(about)) for name, needs, about in catalogue()]
    _print_table("Agents", ["Name", "Needs", "Method"], rows)


@app.command()
def reproduce(
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("runs/paper"),
    quick: Annotated[bool, typer.Option("--quick", help="10^6 samples a run, not 10^7.")] = False,
    jobs: Jobs = None,
) -> None:
    """Reproduce Figure 1 of Liu, Li and Wai (2024), and test the paper's claims."""
    from perfenv.study import reproduction

    _, claims = reproduction.reproduce(out, quick=quick, jobs=jobs)
    _print_table("The paper's claims", list(claims), claims.to_numpy())
    print(f"Figure: {out / 'figure1.png'}\nIts table: {out / 'figure1.csv'}")


@app.command()
def compare(
    env: Annotated[
        str, typer.Argument(help="An id, my_file.py:Class, module:Class or study.toml.")
    ],
    out: Annotated[Path, typer.Option(help="The study's folder. Stored runs are not repeated.")],
    agents: Annotated[str | None, typer.Option(help="Such as dfo,ppo,my_file.py:Class.")] = None,
    samples: Annotated[float | None, typer.Option(help="The budget of a run, such as 1e5.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Runs for each agent.  [default: 10]")] = None,
    seed: Annotated[int | None, typer.Option(help="The root of all seeds.  [default: 0]")] = None,
    fields: Fields = None,
    tune: Annotated[int | None, typer.Option(help="Trials of tuning for each agent.")] = None,
    jobs: Jobs = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
) -> None:
    """Compare agents fairly, and write a report. Options override a study file's keys."""
    from perfenv.study.comparison import read_study_file, run_study

    if env.lower().endswith(".toml"):
        if fields:
            raise ValueError("--set needs a single env: in a study file, use its `fields`")
        settings, base = read_study_file(Path(env)), Path(env).parent
    elif agents is None or samples is None:
        raise ValueError("give --agents and --samples, such as --agents dfo,sgd-gd --samples 1e5")
    else:
        settings, base = {"envs": {"id": env, "fields": _parse_fields(fields)}}, Path()
    names = None if agents is None else [name.strip() for name in agents.split(",") if name.strip()]
    given = {"agents": names, "samples": samples, "seeds": seeds, "seed": seed, "tune": tune}
    settings |= {key: value for key, value in given.items() if value is not None}
    _print_study(run_study(settings, base, out, jobs=jobs, scheduler=scheduler))


@app.command()
def report(folder: Annotated[Path, typer.Argument(help="A study's folder.")]) -> None:
    """Rebuild a study's report, figures and tables from its stored runs."""
    from perfenv.study.comparison import rebuild_report

    _print_study(rebuild_report(folder))


@app.command()
def check(
    envs: Annotated[
        list[str] | None,
        typer.Argument(help="Ids, my_file.py:Class or module:Class.  [default: every built-in]"),
    ] = None,
    fields: Fields = None,
) -> None:
    """Test problems by simulation, and say what to change. The exit code is 1 if any fails."""
    sound = True
    for env in envs or registered():
        name, problem = resolve(env, _parse_fields(fields), Path())
        findings = checks.check(problem)
        print(f"{name}\n{textwrap.indent(str(findings), '  ')}")
        sound &= findings.ok
    raise typer.Exit(0 if sound else 1)


def main() -> None:
    try:
        app()
    except (ImportError, OSError, RuntimeError, TypeError, ValueError) as error:
        print(f"perfenv: {error}", file=sys.stderr)
        sys.exit(2)


def _parse_fields(assignments: list[str] | None) -> dict[str, Any]:
    """Values are read as TOML (0.1, [1, 2], true), and anything else is text."""
    fields = {}
    for assignment in assignments or []:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ValueError(
                f"--set takes FIELD=VALUE, such as mixing_rate=0.2; got {assignment!r}"
            )
        try:
            fields[name.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            fields[name.strip()] = text
    return fields


def _summary(about: Any) -> str:
    return about if isinstance(about, str) else (inspect.getdoc(about) or "").partition("\n")[0]


def _print_study(study: Any) -> None:
    from perfenv.study.report.tables import ranking_cells
    from perfenv.study.variants import title

    for env, rows in study.by_env():
        cells = ranking_cells(env, rows)
        _print_table(title(env["env"], env["variant"]), list(cells), cells.to_numpy())
    for row in study.failures.drop_duplicates(["env", "variant", "agent"]).itertuples():
        print(f"{row.agent} on {title(row.env, row.variant)}, seed {row.seed}: {row.error}")
    tunings = [entry["tuning"] for entry in study.manifest["entries"] if entry["tuning"]]
    if spent := sum(tuning["samples"] for tuning in tunings):
        print(f"Tuning spent {spent:,} more samples.")
    print(f"Report: {study.folder / 'report.html'}")


def _print_table(heading: str, columns: list[str], rows: Any) -> None:
    table = Table(
        title=Text(heading, "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for name in columns:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)
