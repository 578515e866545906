import hypothesis
import pytest
from threadpoolctl import threadpool_limits

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    """The tests already run on every core."""
    import scipy.linalg  # noqa: F401  (loaded first, so that its BLAS is limited too)

    with threadpool_limits(1):
        yield
