"""Tests the public function `quantize`."""

import numpy as np
import pytest

from qnet.core.errors import InputError
from qnet.quantizers.vector import quantize


def test_quantize_returns_integers_scales_and_values():
    integers, scales, values = quantize([3, 0, -4], {"kind": "qsgd", "levels": 5})
    assert (integers.tolist(), scales.tolist(), values.tolist()) == ([3, 0, -4], [5], [3, 0, -4])


def test_adaptive_spacing_is_fitted_to_vector_and_returned_as_scale():
    integers, scales, values = quantize([3e-9, 0, -4e-9], {"eta": "adaptive"})
    assert 1.5 <= np.sqrt(25e-18 / 3) / scales.item() <= 1.5 * 1.11
    assert (values == integers * scales).all() and abs(values - [3e-9, 0, -4e-9]).max() < scales.item()


def test_seed_determines_draws():
    x = np.linspace(-1, 1, 200)
    assert (quantize(x, seed=1).integers == quantize(x[::-1].copy()[::-1], seed=1).integers).all()
    assert (quantize(x, seed=1).integers != quantize(x, seed=2).integers).any()


def test_draws_are_pinned():
    assert quantize(np.full(12, 0.5), {"eta": 0.5}).integers.tolist() == [1, 1, 1, 0, 0, 1, 1, 1, 0, 0, 0, 0]


def test_float32_input_keeps_32_bit_dtypes():
    integers, _, values = quantize(np.ones(3, np.float32))
    assert (integers.dtype, values.dtype) == (np.int32, np.float32)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([1, np.nan], r"x\[1\] is nan"),
        ([[1.0]], "one vector"),
        ([1j], "real numbers"),
        ([1e300], "too large"),
    ],
)
def test_invalid_vector_raises_input_error(x, message):
    with pytest.raises(InputError, match=message):
        quantize(x)


@pytest.mark.parametrize(
    ("quantizer", "message"),
    [
        ("qsdg", "quantizer: unknown quantizer kind 'qsdg'; did you mean 'qsgd'"),
        ({"etta": 1}, "quantizer.etta: unknown key; did you mean 'eta'"),
        ({"eta": -1}, "quantizer.eta: should be greater than 0"),
        ({"eta": "auto"}, "quantizer.eta: expected a positive number, or 'adaptive' or 'paper'"),
        (
            {"kind": "dithered", "width": "paper"},
            "quantizer.width: expected a positive number, or 'adaptive'",
        ),
    ],
)
def test_invalid_keys_give_experiment_error_messages(quantizer, message):
    with pytest.raises(InputError, match=message):
        quantize([1.0], quantizer)
