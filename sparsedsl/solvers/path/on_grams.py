"""A least-squares path whose columns cannot be held: solve a batch on their Gram matrix, and check it in two passes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ...arrays import Array, inner
from ...certificate.gap import Certificate, Evaluation, evaluate_together
from ...form.form import Form
from ...language.data_term import RowSum
from ...linalg.factors import unit_scales
from ...storage.in_memory import DenseDesign
from .. import tuning
from ..working_set.columns import WorkingSet
from ..working_set.shortlist import Shortlist, fits_gram
from .answers import Answers, Stretch

# The points of a stretch and their iterations, from a start.
SolveSmall = Callable[[Stretch, Array], tuple[Array, Array]]


def has_gram_path(form: Form) -> bool:
    loss = form.loss
    is_plain = isinstance(loss, RowSum) and loss.is_distance and not form.couplings
    return is_plain and form.design.residence is not None and fits_gram(form, 1)


def follow_on_grams(stretch: Stretch, first: int, x: Array, solve: SolveSmall) -> Iterator[Answers]:
    """From the point `first`. They end early if the Gram matrix grows too large."""
    working, certificate = WorkingSet(stretch.form), Certificate(stretch.form)
    current, sizes, is_stuck = certificate.evaluate(x), stretch.multiples[:, :2].sum(axis=1), False
    while first < len(sizes):
        ahead = sizes[first : first + 2 * tuning.WIDEST_BATCH]
        stop = first + int(np.count_nonzero(ahead >= tuning.REACH**2 * ahead[0]))
        level = stretch.form_at(first if is_stuck else stop - 1)
        wanted = Shortlist(level).choose(current, working.rows[: len(working.rows) * is_stuck])[0]
        if not fits_gram(level, int(wanted.sum())):
            return
        has_changed = working.hold(wanted)
        points, iterations = _solved(working, current, stretch.part(first, stop), solve)
        found = evaluate_together([Certificate(stretch.form_at(i), certificate) for i in range(first, stop)], points)
        answers = _answers(first, working.rows, found, iterations, stretch)
        count = len(found) if answers.is_solved.all() else int(answers.is_solved.argmin())
        current, count = found[min(count, len(found) - 1)], max(count, int(is_stuck and not has_changed))
        if count:
            yield answers.leading(count)
        first, is_stuck = first + count, not count


def _solved(working: WorkingSet, at: Evaluation, stretch: Stretch, solve: SolveSmall) -> tuple[list[Array], Array]:
    """The columns are centred, so the intercept is the same at every point."""
    near, ones = working.restricted(at), working.form.intercept
    features = np.delete(np.arange(len(working.rows)), [] if ones is None else ones)
    parts, iterations = np.repeat(near.x[None], len(stretch.levels), axis=0), np.zeros(len(stretch.levels), int)
    if ones is not None:
        parts[:, ones] -= at.theta.sum(axis=0) / working.weights.sum()
    if len(features):
        small = _quadratic(working, near, features)
        parts[:, features], iterations = solve(replace(stretch, form=small), near.x[features])
    return [working.expand(part) for part in parts], iterations


def _quadratic(working: WorkingSet, at: Evaluation, features: Array) -> Form:
    """The same loss on one row for each independent column, and one more for what they cannot fit."""
    from scipy.linalg import lapack, solve_triangular

    whole, gram = working.whole, working.gram()[np.ix_(features, features)]
    scales, lengths = unit_scales(gram.diagonal()), np.sqrt(gram.diagonal())
    gram *= scales
    gram *= scales[:, None]
    upper, order, rank, _ = lapack.dpstrf(gram.T, overwrite_a=True)
    order, root = order - 1, np.zeros((rank + 1, len(features)), order="F")
    residual = solve_triangular(upper[:rank, :rank], (at.gradient[features] * scales[:, None])[order[:rank]], "T")
    root[:rank, order] = np.triu(upper[:rank])
    root *= lengths
    targets = root @ at.x[features]
    targets[:rank] -= residual
    targets[rank, 0] = np.sqrt(max(2 * at.loss - inner(residual, residual), 0.0))
    assert isinstance(whole.loss, RowSum)
    loss, penalty = whole.loss.distance_to(targets, 1.0), whole.penalty.on_rows(working.rows[features])
    return Form(DenseDesign(root), None, loss, penalty)


def _answers(first: int, rows: Array, found: list[Evaluation], iterations: Array, stretch: Stretch) -> Answers:
    objectives, roundings, bounds = np.array([(own.objective, own.rounding, own.bound) for own in found]).T
    gaps, (tol, atol) = np.maximum(objectives - bounds, 0.0) + roundings, stretch.tolerances
    x, is_solved = np.array([own.x[rows] for own in found]), gaps <= tol * np.abs(objectives) + atol
    return Answers(
        first,
        len(found[0].x),
        rows,
        x,
        objectives,
        gaps,
        roundings,
        iterations,
        is_solved,
        0 * objectives,
        np.zeros((len(x), 0)),
    )
