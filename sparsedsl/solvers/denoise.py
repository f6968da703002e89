"""A plain distance plus one graph, and whatever composes with it, as one exact prox."""

from typing import Any

import numpy as np

from ..arrays import EPS, Array, for_kernel
from ..compiler.form import Form
from ..compiler.fusion import Fusion
from ..kernels.chain import chain_gap, chain_prox
from .certificate import Certificate, Duals, Evaluation
from .coupled_prox import exact_fusion
from .monitor import Monitor

# Up to this many edges the cuts are always finished, since that takes milliseconds.
_FEW_EDGES = 20_000


def lone_fusion(form: Form) -> Any:
    """The form's only coupling, if it is a graph with an exact prox that the direct one may follow; else None."""
    fusion = form.couplings[0]
    if len(form.couplings) > 1 or not isinstance(fusion, Fusion) or fusion.graph.is_signed or fusion.graph.joint:
        return None
    return fusion if fusion.precedes(form.penalty) else None


def denoise(form: Form, fusion: Fusion, v: Array, curvature: float, monitor: Monitor) -> None:
    """The smooth part is `curvature * |x - v|^2 / 2`."""
    graph, penalty, step = fusion.graph, form.penalty, 1 / curvature
    tolerance = 0.5 * monitor.tol if len(graph.edges) > _FEW_EDGES else 0.0
    if graph.is_all_of_x and not penalty.has_prox_part and penalty.ridge is None and form.offset is None:
        # These kernels find the duality gap in the same pass, where the certificate would make many.
        flat = for_kernel(v).ravel()
        if graph.edges.listed is None and not graph.is_signed:
            objective, gap = chain_gap(flat, x := chain_prox(flat, fusion.weights, step), fusion.weights, step)
        else:
            x, objective, gap = graph.flow_graph.solve(
                flat, fusion.weights, step, np.zeros(len(graph.edges)), tolerance
            )
        x, objective = x.reshape(v.shape), curvature * objective + (0.0 if form.loss.distance else form.loss.value(v))
        rounding = 16 * EPS * objective
        if monitor.record(Evaluation(x, x, objective, objective - curvature * gap, rounding, x, x)):
            return
    flows = np.zeros((graph.lanes, len(graph.edges)))
    x = fused_prox(form, fusion, v, step, flows)
    monitor.record(Certificate(form).evaluate(x, duals=flow_duals(flows)))


def fused_prox(form: Form, fusion: Fusion, v: Array, step: float, flows: Array) -> Array:
    """Of a lone fusion and the direct penalty. `flows`, with one row a lane, is a warm start and receives the dual."""
    x, graph = v.copy(), fusion.graph
    lanes = np.ascontiguousarray(np.take(v, graph.positions).T)
    x.flat[graph.positions] = exact_fusion(fusion, lanes, np.full(graph.lanes, step), flows, 0.0).T
    return form.penalty.prox(x, step)


def flow_duals(flows: Array) -> Duals:
    return Duals([flows.T.reshape(-1, 1)])
