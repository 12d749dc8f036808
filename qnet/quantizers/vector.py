"""Quantizes a single vector: the public interface to quantizers outside a run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qnet.core.arrays import Floats, Ints
from qnet.core.errors import InputError
from qnet.core.rows import Rows
from qnet.core.validation_errors import validate_kind
from qnet.quantizers.base import Quantizer


class Quantized(NamedTuple):
    integers: Ints  # the input of a code
    scales: Floats  # sent uncoded; for an adaptive spacing, Δ
    values: Floats  # Q(x), rebuilt from `integers` and `scales`


def quantize(
    x: ArrayLike, quantizer: Quantizer | Mapping[str, Any] | str = "anq", seed: int = 0, *, step: float = 0.01
) -> Quantized:
    """Quantize `x` as a run would. `quantizer` is specified as in an experiment; `step` sets its defaults.

    >>> quantize([0.9, -2.2, 0.1], {"kind": "deadzone", "width": 0.5}).values
    array([ 0.5, -2. ,  0. ])
    """
    vector = _validate_vector(x)
    if not 0 < step < np.inf:
        raise InputError(f"step is {step}; it must be a positive number")
    resolved = validate_kind(Quantizer, quantizer).resolved(step, len(vector))
    if resolved.message_cap:
        raise InputError("max_message_bytes depends on a run's code and earlier messages; leave it out here")
    rows = Rows.for_vector(len(vector), vector.dtype.name, seed=seed)
    symbols, values = resolved.allocate_symbols(rows), rows.allocate_zeros()
    if resolved.bind_quantize(vector, symbols)() >= 0:
        raise InputError(f"x is too large for quantizer '{resolved.kind}'; rescale it or use coarser levels")
    resolved.bind_rebuild(symbols, values, 1.0)()
    return Quantized(symbols.integers, symbols.list_scales(), values)


def _validate_vector(x: ArrayLike) -> Floats:
    array = np.asarray(x)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"x has shape {array.shape}, dtype {array.dtype}; pass one vector of real numbers")
    if not np.isfinite(array).all():
        index = np.isfinite(array).argmin()
        raise InputError(f"x[{index}] is {array[index]}; only finite numbers can be quantized")
    return np.require(array, np.float32 if array.dtype == np.float32 else np.float64, ["C", "A", "W"])
