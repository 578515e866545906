"""Which outliers count in a hold's mean, and which do not."""

import numpy as np
import pytest

from agents.core.steering.screen import new_screen, read, record, screened_mean


def counted_mean(losses_at, holds=400):
    """The mean that the screen gives over the later half of holds of 100 at u = ±1."""
    screen, rng, means = new_screen(1), np.random.default_rng(0), []
    for u in rng.choice([-1.0, 1.0], holds):
        for loss in (losses_at(u, rng) + rng.standard_normal(100)).tolist():
            read(screen, loss, 1.0, 0)
        means.append(sum(screened_mean(screen)))
        record(screen, np.array([u]))
    return np.mean(means[holds // 2 :])


def rare(size, chance):
    return lambda u, rng: size * (rng.random(100) < chance(u))


def test_huge_losses_that_ignore_theta_are_left_out():
    assert abs(counted_mean(rare(1e9, lambda u: 0.001))) < 0.05


def test_recurring_losses_of_a_bearable_size_count_in_full():
    assert counted_mean(rare(200, lambda u: 0.01)) == pytest.approx(2, rel=0.2)


def test_huge_losses_that_depend_on_theta_count_in_full():
    assert counted_mean(rare(1e9, lambda u: 0.01 * (1 + u))) == pytest.approx(1e7, rel=0.3)


def test_a_new_level_is_no_outlier():
    levels = iter([0.0] * 30 + [1e6] * 10)
    assert counted_mean(lambda u, rng: next(levels), holds=40) == pytest.approx(5e5)


@pytest.mark.parametrize(("size", "suspect"), [(200, False), (1e9, True)])
def test_a_recurring_tail_is_suspect_while_it_is_left_out(size, suspect):
    screen, rng = new_screen(1), np.random.default_rng(0)
    for hold, u in enumerate(rng.choice([-1.0, 1.0], 100)):
        for loss in [*rng.standard_normal(99).tolist(), size * (hold % 4 == 3)]:
            read(screen, loss, 1.0, 0)
        record(screen, np.array([u]))
    assert screen.suspect == suspect
