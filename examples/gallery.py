"""Each built-in problem's risk, with its start, stable point and optimum."""

from pathlib import Path

from matplotlib.figure import Figure

from perfenv.envs.registry import registered
from perfenv.envs.rendering import draw_risk

figure = Figure(figsize=(14, 8), layout="constrained")
cells = list(figure.subplots(3, 5).flat)
for spare in cells[len(registered()) :]:
    spare.remove()
for axes, (id, cls) in zip(cells, registered().items(), strict=False):
    problem = cls()
    draw_risk(axes, problem)
    axes.set_title(id.removeprefix("perfenv/"), fontsize=11)
    risks = map(problem.risk, (problem.theta0, problem.stable_point, problem.optimum))
    print(id, "risk at the start {:.4g}, stable point {:.4g}, optimum {:.4g}".format(*risks))
figure.supylabel("risk", fontsize=10)
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
Path("runs/examples").mkdir(parents=True, exist_ok=True)
figure.savefig("runs/examples/gallery.png", dpi=120)
