"""Each agent ends where theory says, at the default fields and away from them."""

import numpy as np
import pytest
from helpers import TAIWAN_FIELDS, agent_for, final_thetas, loop, make, mean_excess, needs_taiwan
from numpy.testing import assert_allclose

import agents
import perfenv

MU, W = np.array([5, -5, -5, 5, -5]), np.array([5, -5, 5, -5, 5])
OTHER_PRICING = {"base_demand": (3, -2), "sensitivity": 0.25, "mixing_rate": 0.4, "theta0": (-5, 5)}
OTHER_REGRESSION = {
    "coefficients": (2, -3),
    "sensitivity": 0.3,
    "mixing_rate": 0.5,
    "theta0": (6, 6),
}
CHAINS = [
    ("Quartic", {}),
    ("Pricing", {}),
    ("Regression", {}),
    ("Pricing", OTHER_PRICING),
    ("Regression", OTHER_REGRESSION),
]


@pytest.mark.parametrize(("problem", "fields"), CHAINS)
@pytest.mark.parametrize(
    ("name", "samples", "settings"),
    [
        ("sgd-gd", 1e6, {}),
        ("lazy-sgd", 1e6, {}),
        ("conditional-gradient", 1e6, {}),
        ("rsgf", 1e6, {}),
        ("2pt-i", 2e5, {}),
    ],
)
def test_retraining_finds_the_stable_point(name, samples, settings, problem, fields):
    env = make(problem, **fields)
    stable, best = env.unwrapped.problem.stable_point, env.unwrapped.problem.optimum
    distance = np.linalg.norm(final_thetas(name, env, samples, **settings)[0] - stable)
    assert distance < 0.25 * np.linalg.norm(stable - best)


@pytest.mark.parametrize(
    ("problem", "fields", "eta0", "delta0", "end", "tolerance"),
    [
        ("Quartic", {}, 0.003, 1, [3.739], 0.02),
        ("Pricing", {}, 0.06, 18, MU / (0.5 * 1.1), 0.15),
        ("Regression", {}, 0.01, 16, W / 1.25, 0.15),
        ("Pricing", OTHER_PRICING, 0.1, 18, np.array([3, -2]) / (0.25 * 1.4), 0.15),
    ],
)
def test_dfo_gd_is_biased_by_the_lag(problem, fields, eta0, delta0, end, tolerance):
    thetas = final_thetas("dfo-gd", make(problem, **fields), 2e6, seeds=3, eta0=eta0, delta0=delta0)
    assert_allclose(thetas.mean(axis=0), end, atol=tolerance)


@pytest.mark.slow
def test_2pt_ii_hovers_round_the_optimum_as_its_noise_predicts():
    """With curvature H and an estimator of variance V, the mean of ‖∇L‖² is HηV/2."""
    env, ratios = make("Quartic"), []
    epochs = np.arange(1, 20_000)
    ends = 2 * np.cumsum(np.maximum(1, np.ceil(2 / np.log(2) * np.log(epochs))))
    for seed in range(6):
        result = perfenv.run(
            agent_for("2pt-ii", env, seed, eta0=0.01, delta0=1), env, 3e5, seed=seed
        )
        late = result.samples >= 1e4
        k = np.searchsorted(ends, result.samples[late])
        predicted = 24 * 0.01 * k ** (-2 / 3) * (2 * (32 / 3) ** 2 * k ** (1 / 3)) / 2
        measured = [
            env.unwrapped.problem.risk_gradient(theta)[0] ** 2 for theta in result.thetas[late]
        ]
        ratios.append(measured / predicted)
    assert 0.6 < np.mean(ratios) < 1.5


def test_two_stage_finds_a_share_of_the_response():
    env = make("Regression")
    thetas = final_thetas("two-stage", env, 25_000, seeds=2, wait=0)
    assert_allclose(thetas.mean(axis=0), W / (1 + 0.25**2), atol=0.15)
    assert mean_excess(env.unwrapped.problem, thetas) + 63.5 == pytest.approx(112.16, abs=2.5)


@pytest.mark.parametrize(
    ("problem", "fields"),
    [
        ("Pricing", {}),
        pytest.param("Pricing", OTHER_PRICING, marks=pytest.mark.slow),
        pytest.param("Regression", OTHER_REGRESSION, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("stateful-perfgd", {}),
        ("epoch-dfo", {}),
        ("two-stage", {}),
        ("2pt-ii", {}),
        ("spsa", {}),
        ("cma", {}),
    ],
)
def test_these_close_99_percent_of_the_excess(name, settings, problem, fields):
    env = make(problem, **fields)
    start = mean_excess(env.unwrapped.problem, [env.unwrapped.problem.theta0])
    assert (
        mean_excess(env.unwrapped.problem, final_thetas(name, env, 1e6, **settings)) < 0.01 * start
    )


@pytest.mark.slow
def test_perfgd_needs_rounds_longer_than_the_lag():
    fast, slow = make("Pricing", mixing_rate=1), make("Pricing")
    problem = slow.unwrapped.problem
    assert mean_excess(problem, final_thetas("perfgd", fast, 5e3, batch=5)) < 0.01 * 482.5
    assert mean_excess(problem, final_thetas("perfgd", fast, 1e6)) < 0.01 * 482.5
    assert mean_excess(problem, final_thetas("perfgd", slow, 1e6)) < 0.8
    # A round of 5 sees this share of the response, which moves the end as it does DFO-GD's.
    seen = np.mean(1 - 0.9 ** np.arange(1, 6))
    biased = mean_excess(problem, final_thetas("perfgd", slow, 1e4, seeds=2, batch=5, wait=0))
    assert biased == pytest.approx(mean_excess(problem, [MU / (0.5 * (1 + seen))]), rel=0.4)
    assert (
        mean_excess(problem, final_thetas("stateful-perfgd", slow, 1e4, seeds=2, batch=5))
        < biased / 3
    )


def rounds(env, count, **settings):
    agent = agent_for("rrm", env, **settings)
    return np.array([perfenv.run(agent, env, agent.hold).theta for _ in range(count)])


@pytest.mark.parametrize(("problem", "bound"), [("Pricing", 30), ("Quartic", 10)])
def test_undamped_rrm_cycles_between_the_bounds(problem, bound):
    thetas = rounds(make(problem), 8)[2:]
    assert_allclose(abs(thetas), bound)
    assert_allclose(thetas[1:], -thetas[:-1])


@pytest.mark.parametrize(
    ("problem", "fields", "settings"),
    [
        ("Pricing", {}, {"proximal": 1}),
        ("Pricing", OTHER_PRICING, {"proximal": 0.5}),
        ("Quartic", {}, {"proximal": 50}),
        ("Regression", OTHER_REGRESSION, {}),
        ("GaussianMean", {"sensitivity": 0.7}, {}),
        ("Credit", {}, {"damping": 0.15}),
    ],
)
def test_rrm_settles_where_it_contracts(problem, fields, settings):
    env = make(problem, **fields)
    assert_allclose(
        rounds(env, 40, **settings)[-10:].mean(axis=0),
        env.unwrapped.problem.stable_point,
        atol=0.12,
    )


@pytest.mark.slow
@needs_taiwan
def test_rrm_cycles_on_the_credit_table_until_damped():
    env = make("Credit", **TAIWAN_FIELDS)
    undamped = rounds(env, 12, batch=20_000)[-6:]
    assert np.linalg.norm(np.diff(undamped, axis=0), axis=1).min() > 0.5
    assert_allclose(
        rounds(env, 25, batch=20_000, damping=0.3)[-8:].mean(axis=0),
        env.unwrapped.problem.stable_point,
        atol=0.03,
    )


def test_lazy_deploys_far_less_often_than_greedy():
    env = make("Pricing")
    lazy, greedy = (
        perfenv.run(agent_for(name, env), env, 500_500, seed=0) for name in ("lazy-sgd", "sgd-gd")
    )
    assert (lazy.deployments[-1], greedy.deployments[-1]) == (1000, 500_500)  # 1 + 2 + ... + 1000


def test_the_gradient_rules_step_by_step():
    env = make("GaussianMean", noise_std=0, mixing_rate=1)  # z = 10 + θ/2 and ∇ℓ = θ − z

    greedy = loop(agent_for("sgd-gd", env, c0=2, c1=3), env, 3)[:, 0]
    assert_allclose(greedy, [0, 2 / 4 * 10, 5 + 2 / 5 * 7.5])

    lazy = loop(agent_for("lazy-sgd", env, c0=2, c1=3), env, 4)[:, 0]
    private = 5 + 2 / 4 * 7.5  # the step index starts again, and z stays at 12.5
    assert_allclose(lazy, [0, 5, 5, private + 2 / 5 * (12.5 - private)])

    eta, next_eta = 2**-0.6, 3**-0.6
    first = eta * (eta * 10 / 0.5)
    h = (1 - next_eta) * -eta * 10 + next_eta * (first / 2 - 10)
    conditional = loop(agent_for("conditional-gradient", env, offset=1, b=0.5), env, 3)[:, 0]
    assert_allclose(conditional, [0, first, first - next_eta * h / 0.5])

    rsgf = agent_for("rsgf", env, eta=0.1, delta=0.5)
    probe = loop(rsgf, env, 1)[0, 0]
    z = 10 + probe / 2
    assert_allclose(rsgf.theta, -0.1 * (probe / 0.5) * ((z - probe) ** 2 - z**2) / 2 / 0.5)


def test_epoch_dfo_step_by_step():
    agent = agent_for("epoch-dfo", make("Pricing"), delta=2, c0=0.1, c1=0)
    for t, hold in [(1, 1), (2, 7), (3, 11)]:  # ⌈ln t / ln(1/0.9)⌉
        theta, u = agent.theta, (agent.ask() - agent.theta) / 2
        assert (agent.hold, np.linalg.norm(u)) == (hold, pytest.approx(1))
        agent.tell_many([99] * (hold - 1) + [-3])
        assert_allclose(agent.theta, theta - 0.1 / t * (5 / 2) * 3 * u)


def test_a_location_model_refuses_a_finite_chain():
    with pytest.raises(agents.UnsuitableError, match="whole numbers"):
        agent_for("perfgd", make("Promotion"))
