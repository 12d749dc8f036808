"""Defines the base class of quantizers that select k components and pass them to an inner quantizer."""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field, SerializeAsAny, model_validator

from qnet.core.arrays import Floats, Ints
from qnet.core.jit import inlined
from qnet.core.kinds import Count, Fraction
from qnet.quantizers.base import Quantizer, Wrapper
from qnet.quantizers.none import Unquantized


class Sparsifier(Wrapper):
    default_fraction: ClassVar[float]

    k: Count | None = None
    """The number of components to select. All components of a shorter vector are selected."""
    fraction: Fraction | None = None
    """Instead of `k`: the fraction of the components to select, rounded up."""
    then: SerializeAsAny[Quantizer] = Field(default_factory=lambda: Unquantized(precision="float32"))
    """The quantizer of the selected values. By default they are sent as float32."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.k and self.fraction:
            raise ValueError("'k' and 'fraction' both set the number of selected components; give only one")
        if isinstance(self.then, Sparsifier):
            raise ValueError(f"'then' cannot be '{self.then.kind}'; lower 'k' or 'fraction' instead")
        return self

    def resolved(self, step: float, dim: int) -> Self:
        copy = self.model_copy(update={"then": self.then.resolved(step, self.compute_sparsity(dim)[0])})
        return copy if self.k else copy.fill_defaults(fraction=self.default_fraction)

    def count_selected(self, dims: Ints) -> Ints:
        if self.k:
            return np.minimum(dims, self.k)
        # 0.07 · 100 is slightly above 7 in floating point, and must not be rounded up to 8.
        return np.ceil(dims * (self.fraction or self.default_fraction) * (1 - 1e-15)).astype(np.int64)

    def count_spacings(self, dims: Ints) -> int:
        return self.then.count_spacings(self.count_selected(dims))

    def compute_sparsity(self, dim: int) -> tuple[int, float]:
        """Return the number k of selected components, and the density k / `dim`."""
        k = int(self.count_selected(np.array([dim]))[0])
        return k, k / dim if dim else 1.0

    # These bounds hold if the selected values are not rescaled and hold at least density · ‖x‖².

    def bounds(self, dim: int) -> tuple[float, float]:
        k, density = self.compute_sparsity(dim)
        beta2, sigma2 = self.then.bounds(k)
        return max(1 - density * (1 - beta2), beta2), sigma2

    def damping(self, dim: int) -> float:
        return self.then.damping(self.compute_sparsity(dim)[0])

    def contraction(self, dim: int) -> float:
        k, density = self.compute_sparsity(dim)
        return density * self.then.contraction(k)

    def estimate_contraction(self, dim: int) -> float:
        k, density = self.compute_sparsity(dim)
        return density * self.then.estimate_contraction(k)


@inlined
def is_finite(vector: Floats) -> bool:
    """Check every component, since the inner quantizer cannot detect a NaN that is not selected."""
    finite = True
    for j in range(len(vector)):
        finite &= abs(vector[j]) < np.inf
    return finite
