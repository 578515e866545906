"""Fair comparisons of agents: plan, execute, store, summarise, plot and report."""

import agents

if not hasattr(agents, "STUDY_NAMES"):
    raise ImportError(
        f"another package named `agents` ({getattr(agents, '__file__', None) or agents}) hides "
        "perfenv's, which this needs: use a virtual environment or a folder without it"
    )
