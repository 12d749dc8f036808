"""Changes of coordinates w = Tv, which all agents share and compute over the links before the loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qnet.core.arrays import Floats, Ints, Ragged, compute_offsets
from qnet.core.rows import Rows

type Reduce = Callable[..., Floats]  # `TreeReducer.reduce_values`


class ComponentGroups(NamedTuple):
    """The connected components of a block A. A diagonal T commutes with A if it is constant on each."""

    indices: Ints  # the group of each component of the hosted agents
    group_count: int


class CoordinateChange:
    """Kernels are bound before `fit_transform` fills in T."""

    knows_curvature = True  # otherwise the agents measure it, and `estimate_curvature` is not called

    def fit_transform(self, weights: Floats, reduce_values: Reduce) -> None:
        """Collective. `weights` multiply the hosted agents' costs, and sum to 1 over all agents."""
        raise NotImplementedError

    def bind_transform(self, source: Floats, target: Floats, is_gradient: bool) -> Callable[[], Any]:
        """Return a function that maps hosted rows: v to w or, if `is_gradient`, a gradient to v's space."""
        raise NotImplementedError

    def estimate_curvature(self, index: int) -> float:
        """The hosted agent's largest curvature in v, where the pooled curvature is about 1."""
        raise NotImplementedError


def pool_moments(
    get_rows: Callable[[int], Floats], weights: Floats, width: int, reduce_values: Reduce
) -> Floats:
    """Collective. The means and the variances (2 × `width`) of the columns of all agents' rows."""

    def compute_moments(index: int) -> Floats:
        x = get_rows(index) if weights[index] else np.zeros((1, width))
        return np.concatenate([[weights[index]], x.mean(axis=0, dtype=float), x.var(axis=0, dtype=float)])

    return reduce_values(compute_moments, 1 + 2 * width, _merge_moments)[1:].reshape(2, -1)


def _merge_moments(a: Floats, b: Floats) -> Floats:
    """Pool two (weight, means, variances), without the cancellation of raw second moments."""
    share = b[0] / (a[0] + b[0]) if b[0] else 0.0
    (mean_a, variance_a), (mean_b, variance_b) = a[1:].reshape(2, -1), b[1:].reshape(2, -1)
    variance = (1 - share) * (variance_a + share * (mean_b - mean_a) ** 2) + share * variance_b
    return np.concatenate([[a[0] + b[0]], mean_a + share * (mean_b - mean_a), variance])


class MagnitudeScaling(CoordinateChange):
    """For the costs ½‖w − y‖²: divides each component by a power of two that bounds its data.

    The recursion is unchanged, but one spacing then suits all components.
    """

    def __init__(self, rows: Rows, data: dict[str, Ragged], groups: ComponentGroups | None) -> None:
        self._rows, self._data, self._scales = rows, data, rows.allocate_zeros()
        dim = int(rows.dims[0])
        indices, self._group_count = groups or (np.tile(np.arange(dim), len(rows.dims)), dim)
        self._groups = Ragged(indices, compute_offsets(rows.dims))

    def fit_transform(self, weights: Floats, reduce_values: Reduce) -> None:
        def compute_exponents(index: int) -> Ints:
            groups, magnitudes = self._groups.get_part(index), np.full(self._group_count, 1e-150)
            values = (self._data.get("x") or self._data["values"]).get_part(index)
            np.maximum.at(magnitudes, groups, np.abs(values).reshape(-1, len(groups)).max(axis=0, initial=0))
            return np.frexp(magnitudes)[1]

        exponents = reduce_values(compute_exponents, self._group_count, np.maximum, "<i2")
        row_groups = self._groups.take(self._rows.expand_to_rows(np.arange(len(weights)))).values
        self._scales[:] = np.ldexp(1.0, exponents[row_groups])

    def bind_transform(self, source: Floats, target: Floats, is_gradient: bool) -> Callable[[], Any]:
        operation = np.divide if is_gradient else np.multiply
        return lambda: operation(source, self._scales, target)

    def estimate_curvature(self, index: int) -> float:
        return 1.0
