"""What the terminal shows while a study runs."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from perfenv.study.runs import Run


@contextlib.contextmanager
def progress_bar(
    runs: list[Run], stored: int, workers: int, show: bool
) -> Iterator[Callable[[Run], None]]:
    """Say how long `runs` should take, then yield the function to call as each one ends."""
    console = Console(stderr=True, quiet=not show, highlight=False)
    seconds = sum(run.expected_seconds for run in runs)
    if not runs:
        console.print(f"All {stored:,} runs are already stored.")
    elif not workers:
        console.print(f"{len(runs):,} runs to do, {stored:,} already stored.")
    else:
        expected = max(seconds / workers, *(run.expected_seconds for run in runs))
        console.print(
            f"{len(runs):,} runs to do, {stored:,} already stored. "
            f"Expect about {_duration(expected + 5)} on {workers} worker{'s' * (workers > 1)}."
        )
    columns = (BarColumn(), TextColumn("{task.fields[done]}/{task.fields[runs]} runs"))
    times = (TimeElapsedColumn(), "gone,", TimeRemainingColumn(), "left")
    with Progress(
        *columns, *times, console=console, disable=not runs, speed_estimate_period=600
    ) as bar:
        task = bar.add_task("", total=seconds, done=0, runs=len(runs))

        def advance(run: Run) -> None:
            bar.update(task, advance=run.expected_seconds, done=bar.tasks[0].fields["done"] + 1)

        yield advance


def announce(message: str, show: bool) -> None:
    Console(stderr=True, quiet=not show, highlight=False).print(message)


@contextlib.contextmanager
def preparing(show: bool) -> Iterator[None]:
    """A terminal shows this until the runs begin. It then clears, so a refusal stays one line."""
    console = Console(stderr=True)
    status = console.status("Compiling and checking the envs and agents")
    with status if show and console.is_terminal else contextlib.nullcontext():
        yield


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{5 * round(seconds / 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
