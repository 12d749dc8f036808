"""Tests each quantizer against a NumPy reference implementation of its rule."""

import itertools

import numba
import numpy as np
import pytest
from pydantic import ValidationError

from qnet.core.randomness import draw_uniforms
from qnet.quantizers.base import Quantizer, derive_message_key
from tests.quantizers.support import build_rows, draw_gaussian, resolve_quantizer, run_round_trip

X = draw_gaussian(build_rows([500]))


def quantize_row(spec, x):
    symbols, values = run_round_trip(resolve_quantizer(spec), build_rows([len(x)], dtype=x.dtype.name), x)
    return symbols.integers, symbols.scales, values


def get_uniforms(count):
    """Return the uniform draws that `quantize_row` uses for rounding."""
    key = np.array([derive_first_key(build_rows([count]).derive_keys("quantizer")[0])], np.uint64)
    return np.concatenate([draw_uniforms(key, j) for j in range(count)])


@numba.njit
def derive_first_key(row_key):
    return derive_message_key(row_key, 0)


def test_anq_with_zero_omega_rounds_to_uniform_grid():
    integers, _, values = quantize_row({"eta": 0.05}, X)
    assert (integers == np.floor(X / 0.1 + get_uniforms(len(X)))).all()
    np.testing.assert_allclose(values, 0.1 * integers)


@pytest.mark.parametrize("omega", [1e-20, 1e-9, 1e-3, 0.35, 5, 1000])
@pytest.mark.parametrize("eta", [1e-4, 0.3])
def test_anq_rounds_to_adjacent_levels(omega, eta):
    with np.errstate(over="ignore"):
        levels = eta / omega * np.expm1(2 * np.arange(30000) * np.arcsinh(omega))
    below = np.searchsorted(levels, abs(X), "right") - 1
    up = get_uniforms(len(X)) < (abs(X) - levels[below]) / (levels[below + 1] - levels[below])
    integers, _, values = quantize_row({"omega": omega, "eta": eta}, X)
    assert (integers == np.sign(X) * (below + up)).all()
    np.testing.assert_allclose(values, np.sign(X) * levels[below + up], rtol=1e-12)


def test_anq_defaults_match_paper():
    assert resolve_quantizer("anq", dim=5, step=0.01).dump_config() == {
        "kind": "anq",
        "omega": 0,
        "eta": 0.01 / np.sqrt(10),
    }
    omegas = [resolve_quantizer({"omega": "paper"}, step=step).omega for step in (0.01, 0.005, 0.001)]
    assert np.round(omegas, 4).tolist() == [0.3536, 0.3508, 0.3446]


@pytest.mark.parametrize("spec", [{"eta": 0.5}, {"kind": "deadzone", "width": 1}], ids=str)
def test_indices_beyond_32_bits_are_exact_or_reported(spec):
    x = np.array([2.0**40, -(2.0**31) - 256])
    assert quantize_row(spec, x)[0].tolist() == x.tolist()
    quantizer = resolve_quantizer(spec)
    for dtype, value in [("float32", 2.0**31), ("float64", 2.0**63)]:
        rows = build_rows([1, 1], dtype=dtype)
        assert quantizer.bind_quantize(np.array([1, value], dtype), quantizer.allocate_symbols(rows))() == 1


def test_dithered_subtracts_dither():
    integers, _, values = quantize_row({"kind": "dithered", "width": 0.1}, X)
    np.testing.assert_allclose(values, 0.1 * (integers - get_uniforms(len(X)) + 0.5))
    assert abs(values - X).max() <= 0.05


@pytest.mark.parametrize("threshold", [0.5, 0.8, 1])
def test_deadzone_matches_formula(threshold):
    x = np.append(X, [0.49, -0.98])  # exact multiples, which 1 / 0.49 would miss
    integers, _, values = quantize_row({"kind": "deadzone", "width": 0.49, "threshold": threshold}, x)
    assert (integers == np.sign(x) * np.floor(abs(x) / 0.49 + 1 - threshold)).all()
    assert (values == 0.49 * integers).all()


@pytest.mark.parametrize("block", [None, 1, 64])
def test_qsgd_rounds_relative_to_transmitted_norm(block):
    integers, scales, values = quantize_row({"kind": "qsgd", "levels": 16, "block": block}, X)
    block_indices = np.arange(len(X)) // (block or len(X))
    norms = np.sqrt(np.bincount(block_indices, X**2))
    assert scales.dtype == np.float32
    assert (np.nextafter(scales, np.float32(0)) < norms).all() and (norms <= scales).all()
    assert (integers == np.floor(16 * X / scales[block_indices] + get_uniforms(len(X)))).all()
    np.testing.assert_allclose(values, integers * scales[block_indices] / 16)


@pytest.mark.parametrize("size", [1e-44, 1e-30, 1e30])
def test_qsgd_handles_squares_outside_float32_range(size):
    x = np.array([0, -size], np.float32)
    integers, _, values = quantize_row({"kind": "qsgd", "levels": 4}, x)
    assert integers.tolist() == [0, -4] and (values == x).all()


def test_qsgd_reports_norm_overflow():
    quantizer, rows = resolve_quantizer("qsgd"), build_rows([4], dtype="float32")
    assert quantizer.bind_quantize(np.full(4, 3e38, np.float32), quantizer.allocate_symbols(rows))() == 0


def test_qsgd_zeroes_scale_of_all_zero_row():
    rows = build_rows([2], repeats=200)
    symbols, values = run_round_trip(
        resolve_quantizer({"kind": "qsgd", "levels": 1}), rows, np.ones(rows.size)
    )
    sent = values.reshape(-1, 2).any(1)
    assert not sent.all() and ((symbols.scales != 0) == sent).all()


def test_sign_uses_only_zero_and_one():
    integers, scales, values = quantize_row("sign", X)
    assert (integers == (X < 0)).all() and scales == np.float32(abs(X).mean())
    assert (values == np.sign(X) * scales[0]).all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("precision", [None, "float64", "float32"])
def test_none_sends_floats(dtype, precision):
    x = X.astype(dtype)
    integers, scales, values = quantize_row({"kind": "none", "precision": precision}, x)
    assert integers.size == 0 and scales.dtype == (precision or dtype)
    assert (values == x.astype(scales.dtype)).all()


def test_rand_k_sends_only_values_and_draws_subsets_uniformly():
    rows = build_rows([5], repeats=20000)
    symbols, values = run_round_trip(resolve_quantizer({"kind": "rand-k", "k": 2}), rows, np.ones(rows.size))
    assert symbols.integers.size == 0 and set(values) == {0, 2.5}
    sets, counts = np.unique(values.reshape(-1, 5), axis=0, return_counts=True)
    assert len(sets) == 10 and abs(counts - 2000).max() < 5 * np.sqrt(20000 * 0.1 * 0.9)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_top_k_matches_stable_sort(dtype):
    rng = np.random.default_rng(0)
    for dim, fraction in itertools.product([1, 5, 8, 9, 16, 100, 5000], [0, 0.02, 0.5, 0.99, 2]):
        k, gaussian = max(1, int(dim * fraction)), rng.standard_normal(dim)
        wide_range, sparse = gaussian * 10 ** rng.uniform(-30, 30, dim), gaussian * (rng.random(dim) < 0.1)
        for x in (
            gaussian,
            np.sort(gaussian),
            gaussian.round(),
            gaussian.round(2),
            np.ones(dim),
            wide_range,
            sparse,
        ):
            x = x.astype(dtype)
            indices = np.sort(np.argsort(-abs(x), kind="stable")[:k])
            gaps, scales, values = quantize_row({"kind": "top-k", "k": k, "then": "none"}, x)
            assert (gaps == np.diff(indices, prepend=-1) - 1).all() and (scales == x[indices]).all()
            assert (values == np.where(np.isin(np.arange(dim), indices), x, 0)).all()


def test_top_k_writes_gaps_first_and_zeroes_them_for_zero_values():
    spec = {"kind": "top-k", "k": 2, "then": {"kind": "deadzone", "width": 1}}
    x = np.array([0, 3.5, 1, 0, -2.5])
    integers, _, values = quantize_row(spec, x)
    assert integers.tolist() == [1, 2, 3, -2] and values.tolist() == [0, 3, 0, 0, -2]
    assert not quantize_row(spec, x / 10)[0].any()


def test_sparsifier_reports_first_row_rejected_by_either_stage():
    quantizer, rows = resolve_quantizer("top-k"), build_rows([1, 1, 1])
    assert quantizer.bind_quantize(np.array([1, 1e100, np.nan]), quantizer.allocate_symbols(rows))() == 1


def test_fraction_is_rounded_up():
    assert resolve_quantizer({"kind": "top-k", "fraction": 0.07}).count_selected(
        np.array([0, 1, 100, 101])
    ).tolist() == [0, 1, 7, 8]


@pytest.mark.parametrize(
    ("spec", "dim", "bounds"),
    [
        ({"omega": 0.5, "eta": 0.1}, 5, (0.5, 0.1)),
        ({"kind": "qsgd", "levels": 20}, 100, (0.25, 0)),
        ({"kind": "qsgd", "levels": 2, "block": 16}, 100, (2, 0)),
        ({"kind": "rand-k", "k": 10}, 100, (9, 0)),
        ({"kind": "rand-k", "k": 10}, 5, (0, 0)),
        ({"kind": "rand-k", "k": 25, "then": {"kind": "qsgd", "levels": 5}}, 100, (7, 0)),
        ({"kind": "top-k", "k": 10}, 100, (0.9, 0)),
    ],
    ids=str,
)
def test_bounds_match_formulas(spec, dim, bounds):
    assert resolve_quantizer(spec).bounds(dim) == pytest.approx(bounds)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"omega": -1}, "from 0 to 1000, or 'paper'"),
        ({"omega": True}, "from 0 to 1000, or 'paper'"),
        ({"eta": 0}, "greater than 0"),
        ({"kind": "deadzone", "threshold": 0.4}, "0.5"),
        ({"kind": "top-k", "k": 2, "fraction": 0.5}, "give only one"),
        ({"kind": "top-k", "then": "rand-k"}, "cannot be 'rand-k'"),
        ({"kind": "top-k", "then": "qsdg"}, "did you mean 'qsgd'"),
    ],
    ids=str,
)
def test_invalid_config_gives_one_error(spec, message):
    with pytest.raises(ValidationError, match=message) as caught:
        Quantizer.model_validate(spec)
    assert caught.value.error_count() == 1
