"""Pictures of a problem: its risk, and a running chain."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from perfenv.core.extent import extent_of
from perfenv.core.members import Truth, loss_of
from perfenv.core.problem import Problem, finite_box, known_point, polytope, start
from perfenv.core.samples import Layout

TRAIL_LENGTH = 200
_MAX_LINES = 10
_POINTS = {"start": ("s", "0.45"), "stable point": ("X", "#D55E00"), "optimum": ("*", "#009E73")}


def draw_frame(
    problem: Problem, trail: list[tuple[np.ndarray, np.ndarray]], layout: Layout | None = None
) -> np.ndarray:
    """The models and samples of the last frames, and where the model stands on the risk."""
    thetas, samples = (np.reshape(column, (len(trail), -1)) for column in zip(*trail, strict=True))
    figure = Figure(figsize=(9.6, 3.2), dpi=100)
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.17, top=0.9, wspace=0.27)
    models, population, landscape = figure.subplots(1, 3)
    _draw_history(models, "deployed θ", thetas)
    _draw_history(population, "sample", samples)
    if (best := known_point(problem, "optimum")) is not None:
        models.set_title("deployed θ, and the optimum (dotted)", fontsize=10)
        for index, level in enumerate(best[:_MAX_LINES]):
            models.axhline(level, color=f"C{index}", linestyle=":", linewidth=1)
    if Truth(problem).risk is not None:
        draw_risk(landscape, problem, thetas[-1])
        landscape.set_title("risk", fontsize=10)
        landscape.legend(frameon=False, fontsize=8, loc="upper right")
    else:
        loss, layout = loss_of(problem), layout or Layout.of(trail[0][1])
        losses = [[loss(theta, layout.sample(row))] for theta, row in trail]
        _draw_history(landscape, "loss", np.array(losses))
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3].copy()


def draw_risk(axes: Axes, problem: Problem, deployed: np.ndarray | None = None) -> None:
    """The risk along the line from the optimum to the stable point. Other points float above it."""
    risk = Truth(problem).risk
    if risk is None:
        raise ValueError(f"{type(problem).__name__} has no `risk` to draw")
    places = {"start": start(problem)}
    for name in ("stable_point", "optimum"):
        if (point := known_point(problem, name)) is not None:
            places[name.replace("_", " ")] = point
    (low, high), allowed = finite_box(problem), polytope(problem)
    if len(low) == 1:
        origin, direction, label = np.zeros(1), np.ones(1), "θ"
    else:
        *others, (first, origin) = places.items()
        apart = [
            (name, point) for name, point in others if not np.allclose(point, origin, atol=1e-4)
        ]
        second, end = apart[-1] if apart else ("far corner", np.where(origin < high, high, low))
        if not apart and len(allowed.matrix):
            end = extent_of(allowed, start(problem)).vertex(np.random.default_rng(0))
        direction, label = end - origin, f"0: {first}, 1: {second}"

    def position(theta: np.ndarray) -> float:
        return (theta - origin) @ direction / (direction @ direction)

    shown = [position(theta) for theta in places.values()]
    margin = 0.35 * np.ptp(shown) or np.linalg.norm(high - low) / np.linalg.norm(direction)
    line = origin + np.linspace(min(shown) - margin, max(shown) + margin, 120)[:, None] * direction
    line = line[((low <= line) & (line <= high)).all(axis=1) & allowed.keeps(line)]
    axes.plot([position(theta) for theta in line], [risk(theta) for theta in line], color="0.15")
    for name, theta in places.items():
        marker, colour = _POINTS[name]
        size = 12 if marker == "*" else 7
        axes.plot(position(theta), risk(theta), marker, color=colour, markersize=size, label=name)
    if deployed is not None:
        axes.plot(position(deployed), risk(deployed), "o", color="#0072B2", label="deployed")
    axes.set_xlabel(label, fontsize=9)
    _plain(axes)


def _draw_history(axes: Axes, title: str, rows: np.ndarray) -> None:
    axes.plot(
        np.arange(1 - len(rows), 1),
        rows[:, :_MAX_LINES],
        linewidth=1,
        marker="o",
        markersize=3,
        markevery=[-1],
    )
    axes.set_title(title, fontsize=10)
    axes.set_xlabel("frames ago", fontsize=9)
    axes.set_xlim(-TRAIL_LENGTH, 5)
    _plain(axes)


def _plain(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
