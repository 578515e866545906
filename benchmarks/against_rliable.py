"""A study's overall figures beside rliable's, on its `score_dict()`.

rliable needs older libraries than perfenv may have, so it runs under another Python:

    python -m venv rl && rl/bin/pip install rliable "pandas<3"
    python benchmarks/against_rliable.py runs/suite --python rl/bin/python

The exit code is 1 unless the estimates agree to rounding, and the ends of the ranges to within the
noise of resampling. The study must not sweep an env, whose variants rliable resamples separately.
"""

import argparse
import pickle
import subprocess
import sys

import numpy as np

from perfenv.study.overall import Overall
from perfenv.study.results import Study

THRESHOLDS = np.array([-0.5, 0, 0.25, 0.5, 0.75, 0.9, 0.99, 0.999, 0.9999, 1])
RLIABLE = """
import pickle, sys
import numpy as np
from rliable import library, metrics

scores, pairs, thresholds, reps = pickle.load(sys.stdin.buffer)
scores = {agent: np.array(own) for agent, own in scores.items()}
np.random.seed(0)
iqm = library.get_interval_estimates(scores, metrics.aggregate_iqm, reps=10 * reps)
chances = library.get_interval_estimates(
    {pair: tuple(map(scores.get, pair)) for pair in pairs},
    metrics.probability_of_improvement,
    reps=reps,
)
profiles = library.create_performance_profile(scores, thresholds, reps=reps)
figures = [
    [np.vstack([estimates[key], ends[key]]).tolist() for key in estimates]
    for estimates, ends in (iqm, chances, profiles)
]
pickle.dump(figures, sys.stdout.buffer)
"""

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("folder")
parser.add_argument("--python", default=sys.executable, help="one that can import rliable")
parser.add_argument("--quick", action="store_true", help="fewer resamples, and one pair of agents")
options = parser.parse_args()

study = Study(options.folder)
scores, table = study.score_dict(), study.aggregate().dropna(subset="iqm").set_index("agent")
pairs = list(zip(table.index, table.index[1:], strict=False))[: 1 if options.quick else None]
lists = {agent: own.tolist() for agent, own in scores.items()}
request = pickle.dumps((lists, pairs, THRESHOLDS.tolist(), 500 if options.quick else 2000))
reply = subprocess.run(
    [options.python, "-c", RLIABLE], input=request, stdout=subprocess.PIPE, check=True
)
whole = Overall(study.by_env)
ours = {
    "IQM": table.loc[list(scores), ["iqm", "low", "high"]].to_numpy()[..., None],
    "Probability of improvement": [np.c_[[*study.probability_of_improvement(*p)]] for p in pairs],
    "Profile": [whole.profile(agent, THRESHOLDS) for agent in scores],
}

print("| Figure | Compared | Estimates differ by | Ends differ by: mean | Most |")
print("|---|--:|--:|--:|--:|")
agree = True
for (name, own), theirs in zip(ours.items(), pickle.loads(reply.stdout), strict=True):
    own, theirs = np.array(own), np.array(theirs)
    gaps = abs(own - theirs)
    if name == "Profile":  # it moves in steps of one run
        ends = gaps[:, 1:] * np.array([each.size for each in scores.values()])[:, None, None]
        shown, close = f"{ends.mean():.2f} runs | {ends.max():.0f}", ends.max() < 1.5
    else:
        ends = gaps[:, 1:] / np.maximum(theirs[:, 2:] - theirs[:, 1:2], 1e-9)
        shown, close = f"{ends.mean():.1%} of the width | {ends.max():.1%}", ends.mean() < 0.05
    agree &= close and np.allclose(own[:, 0], theirs[:, 0], rtol=1e-12, atol=1e-12)
    print(f"| {name} | {gaps[:, 0].size} | {gaps[:, 0].max():.0e} | {shown} |")
sys.exit(not agree)
