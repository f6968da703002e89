"""The benchmark's mid-size models with a twentieth of their unknowns, against hand-written cvxpy."""

import pytest
from common import same_optimum
from oracle_mid import mid_model

import sparsedsl as sd


@pytest.mark.parametrize("seed", range(24))
def test_two_or_three_penalties_with_a_constraint(seed):
    model = mid_model(seed, shrink=20)
    peer = model.by_hand()
    same_optimum(sd.solve(*model.ours()), peer.objective.expr, peer.constraints, rel=1e-5)
