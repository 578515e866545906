"""The global generators of Python, NumPy and torch, from which other people's code may draw."""

import contextlib
import pickle
import random
import sys
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def global_generators(seed: int | None = None) -> Iterator[None]:
    """Seed them, if there is a `seed` (below 2³²), and afterwards put them back as they were."""
    torch = sys.modules.get("torch")  # slow to import, and unused unless someone already has
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if torch is not None:
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            if torch is not None:
                torch.default_generator.manual_seed(seed)
        yield


def global_states() -> list[int]:
    """A hash of the state of each, to compare within one process."""
    torch = sys.modules.get("torch")
    of_numpy = pickle.dumps(np.random.get_state())  # noqa: NPY002
    of_torch = torch.get_rng_state().numpy().tobytes() if torch else b""
    return [hash(random.getstate()), hash(of_numpy), hash(of_torch)]
