"""A plain distance plus one graph, and whatever composes with it, as one exact prox."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...arrays import EPS, Array, for_kernel
from ...certificate.gap import Certificate, Duals, Evaluation
from ...form.form import Form
from ...form.fusion import Fusion
from ...kernels.chain import chain_gap, chain_prox
from ...storage.design import Identity
from ..monitor import Monitor
from .coupled_prox import exact_fusion

# Up to this many edges the cuts are always finished, since that takes milliseconds.
_FEW_EDGES = 20_000
_LEAST_MASS, _MOST_PROXES = 1e-6, 12


def smooth_curvature(form: Form) -> Array:
    """Of a quadratic loss on the identity, plus the ridge. It broadcasts to x."""
    ridge = form.penalty.ridge
    if form.loss.distance is not None and ridge is None:
        return np.full((1, 1), float(form.loss.distance[0]))
    return form.loss.curvature(np.zeros(form.shape)).diagonal + (0.0 if ridge is None else ridge)


def smooth_minimiser(form: Form, curvature: Array) -> Array:
    """It is 0 where there is no curvature, and may be the user's own y."""
    if form.loss.distance is not None and form.offset is None and form.penalty.ridge is None:
        return form.loss.distance[1]
    at_zero = form.loss.gradient(np.zeros(form.shape) if form.offset is None else form.offset)
    return at_zero / -np.where(curvature > 0, curvature, np.inf)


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
        if graph.edges.listed is None:
            objective, gap = chain_gap(flat, x := chain_prox(flat, fusion.weights, step), fusion.weights, step)
        elif monitor.is_late() or (graph.flow_graph and monitor.is_late()):  # laying out a large graph takes a while
            jumps = np.subtract(*(flat[end] for end in graph.edges.ends))
            x, objective = flat, step * float(np.sum(fusion.weights * np.abs(jumps)))
            gap = objective
        else:
            x, objective, gap = graph.flow_graph.solve(
                flat, fusion.weights, step, np.zeros(len(graph.edges)), tolerance, monitor.is_late
            )
        x, objective = x.reshape(v.shape), curvature * objective + (0.0 if form.loss.distance else form.loss.value(v))
        rounding = 16 * EPS * objective
        if monitor.record(Evaluation(x, x, objective, objective - curvature * gap, rounding, x, x)):
            return
    flows = np.zeros((graph.lanes, len(graph.edges)))
    x = fused_prox(form, fusion, v, step, flows, monitor.is_late)
    monitor.record(Certificate(form).evaluate(x, duals=flow_duals(flows)))


def has_weighted_prox(form: Form) -> bool:
    """Whether the model is a quadratic loss on the identity, under one graph over all of x and nothing else."""
    is_plain = isinstance(form.design, Identity) and not form.penalty.has_prox_part and form.penalty.ridge is None
    fusion = lone_fusion(form) if is_plain and form.couplings else None
    return fusion is not None and fusion.graph.is_all_of_x


def denoise_weighted(form: Form, x: Array, monitor: Monitor) -> None:
    """Nodes with next to no weight, as those that a fold holds out, get a proximal term, and so a few more proxes."""
    fusion, certificate = lone_fusion(form), Certificate(form, is_close=True)
    curvature = np.broadcast_to(smooth_curvature(form), form.shape)
    top, flows = float(curvature.max()) or 1.0, np.zeros(len(fusion.graph.edges))
    masses = np.maximum(curvature / top, _LEAST_MASS)
    if not x.any():  # such nodes move slowly, so they start at the best constant
        x = x - form.loss.gradient(form.predictions(x)).sum() / (curvature.sum() or 1.0)
    for number in range(min(_MOST_PROXES, monitor.steps_left)):
        v = x - form.loss.gradient(form.predictions(x)) / (top * masses)
        x = fusion.graph.flow_graph.weighted_prox(
            v.ravel(), masses.ravel(), fusion.weights, 1 / top, flows, monitor.is_late
        )
        x, monitor.iterations = x.reshape(form.shape), monitor.iterations + 1
        is_worth_a_check = number or masses.min() > _LEAST_MASS or monitor.is_late()
        if is_worth_a_check and monitor.record(certificate.evaluate(x, duals=flow_duals(top * flows[None]))):
            return


def fused_prox(
    form: Form, fusion: Fusion, v: Array, step: float, flows: Array, is_late: Callable[[], bool] = bool
) -> Array:
    """Of a lone fusion and the direct penalty. `flows`, with one row a lane, is a warm start and receives the dual."""
    x, graph = v.copy(), fusion.graph
    lanes = np.ascontiguousarray(np.take(v, graph.positions).T)
    x.flat[graph.positions] = exact_fusion(fusion, lanes, np.full(graph.lanes, step), flows, 0.0, is_late).T
    return form.penalty.prox(x, step)


def flow_duals(flows: Array) -> Duals:
    return Duals([flows.T.reshape(-1, 1)])
