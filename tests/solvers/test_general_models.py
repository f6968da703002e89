"""Random models with linear terms, slacks, cones and logarithms: optima, gaps and multipliers, against cvxpy."""

import oracle_general
import pytest

import sparsedsl as sd

HARD = [180, 192, 241, 252, 259, 296, 815, 998]


@pytest.mark.parametrize("seed", [*range(30), *HARD])
def test_in_this_language(seed):
    assert not oracle_general.faults(oracle_general.general_model(seed))


@pytest.mark.parametrize("seed", [*range(30, 60), *HARD])
def test_through_the_bridge(seed):
    sd.register_cvxpy()
    assert not oracle_general.faults(oracle_general.general_model(seed), by_bridge=True)
