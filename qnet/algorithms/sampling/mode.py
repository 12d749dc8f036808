"""Finds the posterior's mode over the links, by L-BFGS on the clients' exact gradients."""

from collections import deque
from collections.abc import Callable, Generator

import numpy as np

from qnet.algorithms.sampling.gradients import Potential
from qnet.algorithms.sampling.star import Star, Uplink
from qnet.core.arrays import Floats
from qnet.quantizers.none import Unquantized

_HISTORY_LENGTH = 10  # pairs of a move and a change of gradient
_TOLERANCE = 0.01  # on the squared distance from the mode, in posterior standard deviations


def bind_mode_search(
    star: Star, potential: Potential, out: Floats, quantizer: Unquantized, step: float, max_rounds: int
) -> Callable[[], None]:
    """Return a function that moves `potential.w` to the mode, and writes the clients' gradients to `out`.

    The server ends a repeat's search by sending the same point twice.
    """
    w, gradients = potential.w, star.rows.allocate_zeros()
    compute_gradients = potential.bind_gradient(w, gradients, star.active, full=True)
    uplink, broadcast_point = Uplink(star, gradients, quantizer), star.bind_broadcast(w, quantizer)
    points, totals = star.rows.view_3d(w)[0], uplink.total.reshape(-1, star.dim)

    def find_mode() -> None:
        searches = [_run_lbfgs(point.astype(float), step, max_rounds) for point in points[: len(totals)]]
        for search in searches:
            next(search)
        is_searching, round_index = np.ones(len(points), bool), 0
        while is_searching.any():
            star.set_participants(np.tile(is_searching, (star.client_count, 1)))
            compute_gradients(0)
            uplink.run_round(round_index)
            uplink.rows.view_3d(out)[:, is_searching] = uplink.rows.view_3d(uplink.received)[:, is_searching]
            previous_points = points.copy()
            for repeat in np.flatnonzero(is_searching[: len(searches)]):
                gradient = totals[repeat].astype(float) + potential.prior * points[repeat]
                points[repeat] = searches[repeat].send(gradient).astype(quantizer.precision)
            broadcast_point(round_index)
            is_searching &= (points != previous_points).any(axis=1)
            round_index += 1
        star.set_participants(None)

    return find_mode


def _run_lbfgs(x: Floats, step: float, max_rounds: int) -> Generator[Floats, Floats]:
    """Yields points and is sent the gradient at each. After convergence it repeats its best point."""
    pairs: deque[tuple[Floats, Floats]] = deque(maxlen=_HISTORY_LENGTH)
    gradient = yield x
    move = -step * gradient
    for _ in range(max_rounds):
        new_gradient = yield x + move
        start, end = _dot(gradient, move), _dot(new_gradient, move)
        if end > -0.5 * start:  # far past the line's minimum: take a secant step back
            move = move * max(0.1, start / (start - end))
            continue
        if end > start:
            pairs.append((move, new_gradient - gradient))
        x, gradient = x + move, new_gradient
        move = -_apply_inverse_hessian(gradient, pairs) if pairs else -step * gradient
        if -_dot(gradient, move) < _TOLERANCE:
            break
    while True:
        yield x


def _apply_inverse_hessian(gradient: Floats, pairs: deque[tuple[Floats, Floats]]) -> Floats:
    """The inverse Hessian's estimate times `gradient`, by the two-loop recursion."""
    alphas = []
    for move, change in reversed(pairs):
        alphas.append(_dot(move, gradient) / _dot(move, change))
        gradient = gradient - alphas[-1] * change
    move, change = pairs[-1]
    gradient = gradient * (_dot(move, change) / _dot(change, change))
    for (move, change), alpha in zip(pairs, reversed(alphas), strict=True):
        gradient = gradient + (alpha - _dot(change, gradient) / _dot(move, change)) * move
    return gradient


def _dot(a: Floats, b: Floats) -> np.float64:
    return (a * b).sum()  # not BLAS, whose last bits depend on the machine
