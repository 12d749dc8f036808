"""Coordinates in which a module trains as on standardized data, while w stays in the data's own units.

An input layer has the weight V/s and the bias c − Vm/s, for its columns' means m and scales s. The layer
that predicts a real target has the weight sV and the bias sc + m, for the target's mean and scale.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from qnet.core.arrays import Floats
from qnet.problems.coordinates import CoordinateChange, Reduce, pool_moments
from qnet.problems.supervised import ModelCosts

if TYPE_CHECKING:
    from qnet.problems.neural.layers import AffineLayer

_MAX_DEVIATION = 8  # of a standardized value; rare pixels or categories would otherwise limit the step
_MIN_RELATIVE_SCALE = 1e-6  # below this fraction of its mean, a column is constant in float32


class LayerStandardization(CoordinateChange):
    knows_curvature = False

    def __init__(self, costs: ModelCosts, layers: list[AffineLayer]) -> None:
        self._costs, self._layers = costs, layers
        self._shifts_and_factors: list[tuple[Floats, Floats]] = []  # for each layer

    def fit_transform(self, weights: Floats, reduce_values: Reduce) -> None:
        if not self._layers:
            return
        costs, has_target = self._costs, self._layers[-1]["columns"] is None

        def get_rows(index: int) -> Floats:
            span = slice(*costs.starts[index : index + 2])
            return np.column_stack([costs.x[span], costs.y[span]]) if has_target else costs.x[span]

        all_means, all_variances = pool_moments(
            get_rows, weights, costs.x.shape[1] + has_target, reduce_values
        )
        deviations = reduce_values(
            lambda index: np.abs(get_rows(index) - all_means).max(axis=0, initial=0),
            len(all_means),
            np.maximum,
            "<f4",
        )
        all_variances = np.maximum(all_variances, np.square(deviations / _MAX_DEVIATION, dtype=float))
        for layer in self._layers:
            columns = [[-1]] if layer["columns"] is None else layer["columns"]
            means, variances = all_means[columns], all_variances[columns]
            shifts = means.mean(axis=1) * (layer["bias_offset"] is not None)
            squares = (variances + (means - shifts[:, None]) ** 2).mean(axis=1)
            is_constant = squares <= (_MIN_RELATIVE_SCALE * shifts) ** 2
            if layer["columns"] is None:
                factors = np.sqrt(np.where(is_constant, 1, squares))
            else:  # a constant column gets the weight 0
                factors = np.where(is_constant, np.inf, squares + costs.ridge) ** -0.5
                shifts, factors = np.repeat([shifts, factors], layer["shape"][2], axis=1)
            self._shifts_and_factors.append((shifts.astype(np.float32), factors.astype(np.float32)))

    def bind_transform(self, source: Floats, target: Floats, is_gradient: bool) -> Callable[[], None]:
        views = [self._view_layer(target, layer) for layer in self._layers]

        def transform_rows() -> None:
            if source is not target:
                target[:] = source
            for layer, (weight, bias), (shifts, factors) in zip(
                self._layers, views, self._shifts_and_factors, strict=True
            ):
                if layer["columns"] is None:
                    weight *= factors
                    bias[:] = factors * bias + (0 if is_gradient else shifts)
                elif is_gradient:
                    weight -= bias[:, :, None] * shifts
                    weight *= factors
                else:
                    weight *= factors
                    bias -= (weight * shifts).sum(axis=2)

        return transform_rows

    def _view_layer(self, flat: Floats, layer: AffineLayer) -> tuple[Floats, Floats]:
        """The weights (rows × outputs × inputs) and the biases, which are zeros if the layer has none."""
        vectors, output_count = self._costs.view_2d(flat), layer["shape"][0]
        weights = vectors[:, layer["weight_offset"] :][:, : math.prod(layer["shape"])]
        weights = weights.reshape((len(vectors), output_count, -1), copy=False)
        if layer["bias_offset"] is None:
            return weights, np.zeros(weights.shape[:2], flat.dtype)
        return weights, vectors[:, layer["bias_offset"] :][:, :output_count]
