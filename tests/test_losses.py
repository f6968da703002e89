"""Each loss's calculus and certificate, against hand-written cvxpy and closed forms."""

import cvxpy as cp
import numpy as np
import oracle
import oracle_losses
import pytest
from common import close
from oracle_losses import MORE_LOSSES, NON_SMOOTH

from sparsedsl.compiler.stacked import Stacked

pytestmark = pytest.mark.filterwarnings("ignore:Solving with cvxpy", "ignore:Solution may be inaccurate")

OUTPUTS = {**oracle.OUTPUTS, **oracle_losses.OUTPUTS}
EVERY = [oracle.logistic, oracle.multinomial, *MORE_LOSSES]
SMOOTH = [make for make in EVERY if make not in NON_SMOOTH]


def twins(make, seed=0, n=9):
    """A weighted data term, the same function of a cvxpy matrix, and a random point."""
    rng = np.random.default_rng(seed)
    k = OUTPUTS.get(make, (2,))[-1]
    kind, y, options, pointwise = make(rng, rng.standard_normal((n, k)))
    weights = np.r_[rng.uniform(0.2, 2, n - 1), 0]
    term = kind(None, y, sample_weight=weights, intercept=False, **options)._data_term().scaled(0.7)
    return term, lambda Z: 0.7 * cp.sum(weights @ pointwise(Z)), 2 * rng.standard_normal((n, k))


def minimum(expression, constraints=()):
    problem = cp.Problem(cp.Minimize(expression), constraints)
    return problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)


@pytest.mark.parametrize("make", EVERY)
def test_value_cvxpy_form_prox_and_conjugate(make):
    term, by_hand, v = twins(make)
    assert term.value(v) == pytest.approx(by_hand(cp.Constant(v)).value, rel=1e-12)
    Z, steps = cp.Variable(v.shape), np.geomspace(0.1, 10, len(v))[:, None]
    distance = cp.sum_squares(cp.multiply(Z - v, np.broadcast_to((2 * steps) ** -0.5, v.shape)))
    own, constraints = term.to_cvxpy(cp.vec(Z, order="C"))
    assert minimum(own + distance, constraints) == pytest.approx(minimum(by_hand(Z) + distance), rel=1e-7)
    z = term.prox(v, steps)
    close(z, Z.value, 3e-4)
    theta = (v - z) / steps
    close(term.admitted(theta), theta, 1e-9)
    theta = term.admitted(theta)
    assert term.conjugate(theta) == pytest.approx(np.sum(theta * z) - term.value(z), abs=1e-8)
    inside = 0.5 * theta + 0.3 * term.admitted((-v - term.prox(-v, steps)) / steps)
    assert term.conjugate(inside) == pytest.approx(-minimum(by_hand(Z) - cp.sum(cp.multiply(inside, Z))), abs=1e-6)


@pytest.mark.parametrize("make", SMOOTH)
def test_gradient_and_curvature_against_differences(make):
    term, _, z = twins(make)
    rng = np.random.default_rng(1)
    move, curvature = rng.standard_normal(z.shape), term.curvature(z)
    ahead, behind = z + 1e-6 * move, z - 1e-6 * move
    close((term.value(ahead) - term.value(behind)) / 2e-6, np.sum(term.gradient(z) * move))
    close((term.gradient(ahead) - term.gradient(behind)) / 2e-6, curvature.times(move))
    units = np.eye(z.size).reshape(-1, *z.shape)
    hessian = np.array([curvature.times(unit).ravel() for unit in units])
    assert np.linalg.eigvalsh(np.diag(np.broadcast_to(curvature.diagonal, z.shape).ravel()) - hessian).min() > -1e-12
    X, entries = np.asfortranarray(rng.standard_normal((len(z), 4))), np.arange(4 * z.shape[1])[1:]
    spread = np.kron(X, np.eye(z.shape[1]))[:, entries]
    for columns in (X, oracle.sp.csc_array(X)):
        close(curvature.on_entries(columns, *divmod(entries, z.shape[1])), spread.T @ hessian @ spread, 1e-11)


@pytest.mark.parametrize("make", SMOOTH)
@pytest.mark.parametrize("step", [1e-6, 1, 1e4])
@pytest.mark.parametrize("spread", [1, 100])
def test_a_smooth_prox_solves_its_equation(make, step, spread):
    term, _, v = twins(make, n=40)
    z = term.prox(spread * v, np.full((len(v), 1), step))
    close(z + step * term.gradient(z), spread * v, 1e-9 * max(step, spread))


@pytest.mark.parametrize("make", EVERY)
def test_dual_points_are_brought_into_the_domain_and_kept_there(make):
    term, _, z = twins(make)
    rng = np.random.default_rng(2)
    wild = 3 * rng.standard_normal(z.shape)
    theta = term.admitted(wild)
    assert term.conjugate(wild) == np.inf and np.isfinite(term.conjugate(theta))
    theta = term.admitted(z - (z := term.prox(z, np.ones((len(z), 1)))))
    moved = theta - term.metric(z, theta).times(0.01 * rng.standard_normal(z.shape))
    assert (moved != theta).any() and np.isfinite(term.conjugate(moved / term.gauge(moved)))


@pytest.mark.parametrize("make", [*NON_SMOOTH, oracle_losses.huber])
def test_the_gauge_is_the_least_factor(make):
    term, _, z = twins(make)
    theta = 3 * term.admitted(100 * z)
    assert np.isfinite(term.conjugate(theta / term.gauge(theta)))
    assert term.conjugate(theta / term.gauge(theta) * (1 + 1e-11)) == np.inf


def test_stacked_losses_act_as_their_parts():
    terms, _, points = zip(*map(twins, EVERY), strict=True)
    stacked, v = Stacked(terms), np.concatenate([point.ravel() for point in points])[:, None]
    assert stacked.has("prox") and not stacked.has("gradient")
    steps = stacked.evened(np.geomspace(0.5, 2, len(v))[:, None])
    z = stacked.prox(v, steps)
    theta = stacked.admitted((v - z) / steps)
    assert stacked.conjugate(theta) == pytest.approx(np.sum(theta * z) - stacked.value(z), abs=1e-7)
    moved = theta - stacked.metric(z, theta).times(0.01 * v)
    assert np.isfinite(stacked.conjugate(moved / stacked.gauge(moved)))
