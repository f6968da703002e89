"""Sparse topical coding: document codes, word codes and topics.

Word codes are never stored. Given the document's code, a word's is `max(0, code + ((ratio - 1) * beta - rho) /
(2 gamma))`, where `ratio` is its count over its fitted mean and `beta` its share of each topic. So one number a word
stands for them all, and a document's objective is a smooth convex function of its own code alone.

`topics` has one row a word. A kernel that starts with `first, last` works on that range of rows.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .blocks import index
from .jit import helper, kernel

_ROUNDING = 1e-14
_MOST_SWEEPS = 50
_MOST_HALVINGS = 40


class Counts(NamedTuple):
    """A compressed sparse matrix without zeros, with a row for each document or for each word."""

    starts: Array
    columns: Array
    values: Array


class Levels(NamedTuple):
    lam: float
    gamma: float
    rho: float


@kernel
def share_counts(first: int, last: int, counts: Counts, own: Array, other: Array, repeats: int) -> None:
    """Replace each row of `own` by its counts, shared among the topics in proportion to `own * other`."""
    size, real = own.shape[1], own.dtype.type
    total = np.empty(size, own.dtype)
    for row in range(first, last):
        end = counts.starts[row + 1]
        for _ in range(repeats):
            for k in range(size):
                total[k] = 0
            for place in range(counts.starts[row], end, 4):  # four at a time share the loads and hide the latencies
                (i, p), (j, q) = _count_at(counts, place, end), _count_at(counts, place + 1, end)
                (m, r), (n, s) = _count_at(counts, place + 2, end), _count_at(counts, place + 3, end)
                a = b = c = d = real(1e-30)
                for k in range(size):
                    mine = own[index(row), k]
                    a, b = a + mine * other[i, k], b + mine * other[j, k]
                    c, d = c + mine * other[m, k], d + mine * other[n, k]
                a, b, c, d = real(p / a), real(q / b), real(r / c), real(s / d)
                for k in range(size):
                    total[k] += a * other[i, k] + b * other[j, k] + c * other[m, k] + d * other[n, k]
            for k in range(size):
                # Smaller ones would soon be slow subnormals.
                own[index(row), k] = max(own[index(row), k] * total[k], real(1e-12))


@helper
def _count_at(counts: Counts, place: int, end: int) -> tuple[int, float]:
    """A column and its count, which is 0 past the row's end."""
    stored = index(min(place, end - 1))
    return counts.columns[stored], counts.values[stored] * (place < end)


@kernel
def code_documents(
    first: int,
    last: int,
    counts: Counts,
    topics: Array,
    levels: Levels,
    codes: Array,
    ratios: Array,
    report: Array,
    most_steps: int,
    tol: float,
) -> None:
    """Take projected Newton steps on each code, until its gap is at most `tol` times the document's length.

    A row of `report` receives the document's objective and its gap.
    """
    size, longest = topics.shape[1], 0
    for row in range(first, last):
        longest = max(longest, counts.starts[row + 1] - counts.starts[row])
    blocks, by_word, by_topic = np.empty((2, size * longest)), np.empty((4, longest)), np.empty((4, size))
    slope, curvature, step, start = by_topic[0], by_topic[1], by_topic[2], by_topic[3]
    for row in range(first, last):
        at, words, code = counts.starts[row], counts.starts[row + 1] - counts.starts[row], codes[row]
        if words == 0:
            code[:], report[row] = 0.0, 0.0
            continue
        seen, ratio, columns = counts.values[at : at + words], ratios[at : at + words], counts.columns[at : at + words]
        beta, factor = (
            blocks[0, : size * words].reshape((size, words)),
            blocks[1, : size * words].reshape((size, words)),
        )
        for n in range(words):
            for k in range(size):
                beta[k, n] = topics[columns[n], k]
        length, objective, accepted, steps, halvings = seen.sum(), np.inf, False, 0, 0
        while True:
            value = _fit_words(beta, seen, code, levels, ratio, by_word, slope)
            accepted = value <= objective + _ROUNDING * (abs(objective) + length)
            if not accepted and halvings < _MOST_HALVINGS:
                halvings += 1
                for k in range(size):
                    code[k] = start[k] + step[k] * 0.5**halvings
                continue
            objective, gap = value, _gap(code, slope, length / (levels.lam + words * levels.rho))
            if gap <= tol * length or steps == most_steps or not accepted:
                report[row, 0], report[row, 1] = objective, gap
                break
            _hessian(beta, seen, code, levels, ratio, by_word, factor, curvature)
            _newton_step(factor, curvature, slope, code, step, by_word[0, :words], start)
            steps, halvings = steps + 1, 0
            for k in range(size):
                start[k], code[k] = code[k], code[k] + step[k]


@helper
def _fit_words(
    beta: Array, seen: Array, code: Array, levels: Levels, ratio: Array, by_word: Array, slope: Array
) -> float:
    """Find the best word codes. Return the objective, and write its gradient in the document's code to `slope`.

    On a given support, a word's ratio is the positive root of a quadratic. Any support gives a ratio that is not too
    small, and from there the supports only shrink, so at most one round a topic ends at the exact one.
    """
    size, words = beta.shape
    reach, linear, square, move = 0.5 / levels.gamma, by_word[0], by_word[1], by_word[2]
    for _ in range(size + 3):
        for n in range(words):
            linear[n], square[n], move[n] = 0.0, 0.0, (ratio[n] - 1) * reach
        for k in range(size):
            base = code[k] - levels.rho * reach
            for n in range(words):
                share = beta[k, n] if base + move[n] * beta[k, n] > 0 else 0.0
                linear[n] += share * base
                square[n] += share * share
        for n in range(words):
            if square[n] == 0:
                for k in range(size):
                    linear[n] += beta[k, n] * (code[k] - levels.rho * reach)
                    square[n] += beta[k, n] ** 2
        moved = 0
        for n in range(words):
            a = square[n] * reach
            b = linear[n] - a
            spread = abs(b) + np.sqrt(b * b + 4 * a * seen[n])
            root = (2 * seen[n] if b > 0 else spread) / (spread if b > 0 else 2 * a)
            moved += abs(root - ratio[n]) > _ROUNDING * root
            ratio[n] = root
        if not moved:
            break
    value = 0.0
    for n in range(words):
        mean = seen[n] / ratio[n]
        value += mean - seen[n] * np.log(mean)
    for k in range(size):
        own, pull, squares = code[k], 0.0, 0.0
        for n in range(words):
            offset = max(move[n] * beta[k, n] - levels.rho * reach, -own)
            pull += offset
            squares += offset * offset
        value += levels.lam * own + levels.gamma * squares + levels.rho * (words * own + pull)
        slope[k] = levels.lam - 2 * levels.gamma * pull
    return value


@helper
def _gap(code: Array, slope: Array, largest_sum: float) -> float:
    """By convexity, given a bound on the sum of the best code.

    At the optimum, scaling every code gains nothing, so `lam |theta|_1 + rho sum |s|_1` is at most the document's
    length; and theta is at most the mean of s.
    """
    along, steepest = 0.0, 0.0
    for k in range(len(code)):
        along, steepest = along + slope[k] * code[k], max(steepest, -slope[k])
    return max(along + steepest * largest_sum, 0.0)


@helper
def _hessian(
    beta: Array, seen: Array, code: Array, levels: Levels, ratio: Array, by_word: Array, factor: Array, diagonal: Array
) -> None:
    """The Hessian is `diag(diagonal) + factor @ factor.T`. `by_word` is as `_fit_words` left it."""
    size, words = beta.shape
    reach, square, move, scale = 0.5 / levels.gamma, by_word[1], by_word[2], by_word[3]
    for n in range(words):
        scale[n] = 1 / np.sqrt(seen[n] / ratio[n] ** 2 + square[n] * reach)
    for k in range(size):
        base, zeros = code[k] - levels.rho * reach, 0.0
        for n in range(words):
            is_used = base + move[n] * beta[k, n] > 0
            factor[k, n] = beta[k, n] * scale[n] if is_used else 0.0
            zeros += 0.0 if is_used else 1.0
        diagonal[k] = 2 * levels.gamma * zeros


@helper
def _newton_step(
    factor: Array, diagonal: Array, slope: Array, code: Array, step: Array, image: Array, whole: Array
) -> None:
    """Coordinate descent on the quadratic model, keeping `code + step` non-negative."""
    size, words = factor.shape
    step[:], image[:], whole[:] = 0.0, 0.0, 0.0
    first_gain = 0.0
    for _ in range(_MOST_SWEEPS):
        gain = 0.0
        for k in range(size):
            if code[k] == 0 and slope[k] >= 0:
                continue
            if whole[k] == 0:
                total = diagonal[k] + 1e-300
                for n in range(words):
                    total += factor[k, n] ** 2
                whole[k] = total
            partial = slope[k] + diagonal[k] * step[k]
            for n in range(words):
                partial += factor[k, n] * image[n]
            target = max(step[k] - partial / whole[k], -code[k])
            change, step[k] = target - step[k], target
            if change != 0:
                gain += whole[k] * change * change
                for n in range(words):
                    image[n] += change * factor[k, n]
        first_gain = first_gain or gain
        if gain <= 1e-3 * first_gain:
            break


@kernel
def gather_words(
    first: int,
    last: int,
    counts: Counts,
    topics: Array,
    levels: Levels,
    codes: Array,
    ratios: Array,
    credit: Array,
    usage: Array,
) -> None:
    """For each word and topic, sum over documents the count that the topic explains, and the word's code."""
    size, reach = topics.shape[1], 0.5 / levels.gamma
    for word in range(first, last):
        beta, credited, used = topics[word], credit[word], usage[word]
        credited[:], used[:] = 0.0, 0.0
        for place in range(counts.starts[word], counts.starts[word + 1]):
            row, ratio = counts.columns[place], ratios[place]
            for k in range(size):
                own = max(codes[row, k] + ((ratio - 1) * beta[k] - levels.rho) * reach, 0.0)
                credited[k] += ratio * own
                used[k] += own
        for k in range(size):
            credited[k] *= beta[k]


@kernel
def update_topics(credit: Array, usage: Array, floor: float, topics: Array) -> None:
    """Minimise `sum(usage * topics - credit * log(topics))`, with entries from `floor` and column sums up to 1.

    The answer is `max(floor, credit / (usage + price))`. A column's sum is convex in its price, which Newton's method
    therefore finds.
    """
    words, size = topics.shape
    price, total, fall = np.zeros(size), np.empty(size), np.empty(size)
    for word in range(words):
        for k in range(size):
            price[k] += credit[word, k] - usage[word, k] * topics[word, k]
    for k in range(size):
        price[k] = max(price[k], 1e-100)
    for _ in range(200):
        total[:], fall[:] = 0.0, 1e-300
        for word in range(words):
            for k in range(size):
                inverse = 1 / (usage[word, k] + price[k])
                free = credit[word, k] * inverse
                topics[word, k] = max(free, floor)
                total[k] += max(free, floor)
                fall[k] += free * inverse if free > floor else 0.0
        is_done = True
        for k in range(size):
            is_done &= abs(total[k] - 1) < 1e-12 or (total[k] < 1 and price[k] <= 1e-100)
            price[k] = max(price[k] + (total[k] - 1) / fall[k], 1e-100)
        if is_done:
            return
