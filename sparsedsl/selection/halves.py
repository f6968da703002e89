"""A loss's information in two independent halves: one selects, and the other estimates on what was selected."""

import copy
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ..arrays import Array, inner
from ..atoms import Differences
from ..compiler.model import Model
from ..errors import ModelError, diverted
from ..language.curvature import Curvature
from ..language.data_term import RowSum
from ..language.expressions import Variable
from ..language.loss import Loss, sample_weights
from ..options import positive
from ..problem.functions import solve
from ..problem.sensitivity.faces import Purpose
from ..problem.sensitivity.linearised import Local
from ..problem.sensitivity.system import System
from .leave_one_out import deleted_pulls
from .strata import dealt, events, has_labels, strata
from .variants import reweighted

PURPOSE = Purpose("Finding intervals", "No valid intervals are known", "Use stability to see what is reliably selected")
_SPARE_ROWS, _ROWS_PER_UNKNOWN = 10, 2  # that the second half needs
_OUTCOMES_PER_UNKNOWN = 3  # of the rarest class, events, or rows beyond a quantile
_FEW_OUTPUTS = 20  # more are taken for the columns of an image
_RESAMPLES = 200
_NO_JUMP = 4.0  # standard deviations, within which a difference counts as noise


class Estimate(NamedTuple):
    """In a system's coordinates: the step from the selecting fit, and a root of its covariance."""

    step: Array
    root: Array
    freedom: float  # of Student's t


class Halves(ABC):
    first: Loss
    method: str

    @abstractmethod
    def weights(self, local: Local) -> Curvature:
        """A metric on the predictions, in which the second half sees the face."""

    @abstractmethod
    def estimate(self, system: System, z: Array) -> Estimate: ...


class RowHalves(Halves):
    def __init__(self, loss: Loss, rng: np.random.Generator) -> None:
        codes = strata([loss], (len(loss.encoded_y),))
        is_first = dealt(codes, 2, rng) == 0
        self.loss, self.rng, self.codes = loss, rng, np.where(is_first, -1, codes)
        self.first, self.rows = reweighted(loss, 1.0 * is_first), np.flatnonzero(self.codes >= 0)
        self.second = reweighted(loss, 1.0 * ~is_first)
        self.method = (
            f"selected on {np.sum(is_first & (codes >= 0)):,} rows and estimated on the other {len(self.rows):,}"
        )
        self._require_rows(0)

    def _require_rows(self, unknowns: float) -> None:
        """Past these, intervals from the normal limit cover too seldom."""
        rarest, flags = np.inf, events(self.loss)
        if flags is not None:
            rarest = int(np.count_nonzero(flags[self.rows]))
        elif has_labels(self.loss):
            rarest = np.unique(self.codes[self.rows], return_counts=True)[1].min(initial=len(self.rows))
        if (quantile := getattr(self.loss, "quantile_level", None)) is not None:
            rarest = int(len(self.rows) * min(quantile, 1 - quantile))  # the rows beyond it
        if len(self.rows) < _SPARE_ROWS + _ROWS_PER_UNKNOWN * unknowns or rarest < max(
            _OUTCOMES_PER_UNKNOWN * unknowns, _SPARE_ROWS
        ):
            outcomes = f", of which {rarest:,} have the rarest outcome," if rarest < np.inf else ""
            raise ModelError(
                f"Too few rows are left for intervals: {len(self.rows):,}{outcomes} for {np.ceil(unknowns):g} free "
                "coefficients. Raise the penalty, so that it selects fewer, or use stability."
            )

    def weights(self, local: Local) -> Curvature:
        term = self.second.data_term()
        if term.has("curvature") and not self.loss.is_piecewise and term.shape == local.z.shape:
            return term.curvature(np.zeros(term.shape))
        weights = np.broadcast_to(sample_weights(self.second)[:, None], term.shape)
        return Curvature(weights.reshape(local.z.shape) if local.z.shape[1] == 1 else weights[:, :1])

    def estimate(self, system: System, z: Array) -> Estimate:
        shape, rank = self.loss.encoded_y.shape, system.rank
        self._require_rows(rank / shape[1])
        images, step, twin = system.images().reshape(*shape, rank), Variable(rank), copy.copy(self.second)
        twin.linear_predictor = (images.reshape(-1, rank) @ step + z.ravel()).reshape(self.loss.linear_predictor.shape)
        twin.own_coef, twin.intercept, twin.is_standardized, twin.variable_labels = None, None, False, {}
        found, term = _minimiser(twin), twin.data_term()
        if not (isinstance(term, RowSum) and term.has("curvature")):
            return Estimate(found, self._by_resampling(twin, found), len(self.rows) - rank / shape[1])
        z = z.reshape(shape) + images @ found
        curvature = term.curvature(z)
        hessian = np.tensordot(
            images, np.stack([curvature.times(own) for own in np.moveaxis(images, 2, 0)], 2), ([0, 1], [0, 1])
        )
        eigenvalues, directions = np.linalg.eigh(hessian)
        root = directions / np.sqrt(np.maximum(eigenvalues, 1e-300))
        if (
            eigenvalues[0] <= 1e-12 * eigenvalues[-1]
            or (pulls := deleted_pulls(own := images @ root, curvature, term.gradient(z))) is None
        ):
            raise PURPOSE.refusal("some selected coefficient rests on a single row of the second half")
        influences = np.einsum("ikr,ik->ir", own, pulls)  # the jackknife's, by one Newton step each
        return Estimate(found, root @ _root_of(influences), len(self.rows) - rank / shape[1])

    def _by_resampling(self, loss: Loss, start: Array) -> Array:
        """Random weights on the rows, with the mean and the variance of a bootstrap's counts."""
        draws = (reweighted(loss, self.rng.exponential(size=len(self.codes))) for _ in range(_RESAMPLES))
        moves = np.array([_minimiser(own, start, 1e-6) - start for own in draws])
        return _root_of(moves) / np.sqrt(_RESAMPLES)


def _root_of(rows: Array) -> Array:
    """Of the sum of their outer products."""
    return np.asarray(np.linalg.qr(rows, "r")).T


def _minimiser(loss: Loss, start: Array | None = None, tol: float = 1e-10) -> Array:
    def refuse(message: str, category: type[Warning]) -> None:
        is_separated = "no minimiser" in message
        reason = "the selected columns separate the outcomes" if is_separated else "the refit does not converge"
        raise PURPOSE._replace(remedy="Raise the penalty, or use stability").refusal(f"on the second half, {reason}")

    with diverted(refuse):
        return solve(loss, tol=tol, warm_start=start, progress=False).coef


class Fission(Halves):
    """y plus noise selects, and y less that noise estimates (Rasines and Young 2023).

    The two are independent if y's own noise is Gaussian, and as large.
    """

    def __init__(self, loss: Loss, model: Model, sigma: float | None, rng: np.random.Generator) -> None:
        term = loss.data_term()
        assert isinstance(term, RowSum)
        weights = np.broadcast_to(sample_weights(loss)[:, None] * (term.weights > 0), term.shape)
        if sigma is None and np.ptp(weights[weights > 0]):
            raise ModelError(
                "Fission must know the noise, and sample weights need not describe it. If a row's noise is sigma over "
                "the root of its weight, pass sigma=."
            )
        sigmas = _noise(loss, model, weights) if sigma is None else np.array([positive("sigma", sigma)])
        self.deviations = sigmas / np.sqrt(np.where(weights > 0, weights, np.inf))
        noise = self.deviations * rng.standard_normal(term.shape)
        self.first, self.targets, self.precisions = copy.copy(loss), loss.encoded_y - noise, weights
        self.first.encoded_y = loss.encoded_y + noise
        shown = ", ".join(f"{own:.3g}" for own in sigmas)
        self.method = f"selected on y plus noise and estimated on y less that noise, with sigma = {shown}"

    def weights(self, local: Local) -> Curvature:
        return Curvature(self.precisions.reshape(local.z.shape))

    def estimate(self, system: System, z: Array) -> Estimate:
        pulls = self.precisions.reshape(z.shape) * (self.targets.reshape(z.shape) - z)
        images, spreads = system.images(), np.sqrt(2) * (self.precisions * self.deviations).reshape(*z.shape, 1)
        return Estimate(np.tensordot(pulls, images, 2), _root_of((spreads * images).reshape(z.size, -1)), np.inf)


def _noise(loss: Loss, model: Model, weights: Array) -> Array:
    """From the differences of neighbours, which a graph on y itself names. A few outputs each have their own."""
    y, (count, outputs) = loss.encoded_y, loss.encoded_y.shape
    graphs = [
        p.function
        for p in model.pieces
        if isinstance(p.function, Differences) and p.expression is loss.linear_predictor
    ]
    if graphs:
        matrix = sp.csr_array(graphs[0].composed(loss.linear_predictor.shape).matrix)
    else:
        entries, stride = sp.eye_array(y.size, format="csr"), outputs if count > 1 else 1
        matrix = entries[stride:] - entries[:-stride]
    variances = abs(matrix) @ (1 / np.where(weights > 0, weights, 1e-300).ravel())
    ends = np.array([matrix.indices[matrix.indptr[:-1]], matrix.indices[matrix.indptr[1:] - 1]]) % outputs
    differences, is_seen = np.abs(matrix @ y.ravel()) / np.sqrt(variances), variances < 1e200
    if outputs > _FEW_OUTPUTS or count <= outputs or (ends[0] != ends[1]).any():
        return np.array([_spread(differences[is_seen])])
    return np.array([_spread(differences[is_seen & (ends[0] == output)]) for output in range(outputs)])


def _spread(differences: Array) -> float:
    """Their root mean square, without the jumps."""
    if len(differences) < 2 * _SPARE_ROWS or not (rough := 1.4826 * np.median(differences)) > 0:
        raise ModelError("y has too few distinct differences to show its noise. Pass its standard deviation as sigma=.")
    kept = differences[differences < _NO_JUMP * rough]
    return float(np.sqrt(inner(kept, kept) / len(kept)))
