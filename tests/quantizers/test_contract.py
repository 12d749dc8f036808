"""Tests the contract of `Quantizer` on every built-in quantizer and on a `VectorQuantizer` subclass."""

import tracemalloc

import numpy as np
import pytest

from qnet.core.arrays import concatenate_ranges
from qnet.quantizers.base import Quantizer
from tests.quantizers.support import (
    ADAPTIVE_ANQ,
    ADAPTIVE_SPECS,
    Ternary,
    ThreeSegments,
    build_rows,
    draw_gaussian,
    get_row_bytes,
    resolve_quantizer,
    run_round_trip,
)

SPECS = [
    *Quantizer.builtin,
    {"kind": "anq", "omega": "paper"},
    {"kind": "anq", "omega": 2, "eta": 0.01},
    {"kind": "none", "precision": "float32"},
    {"kind": "qsgd", "levels": 1},
    {"kind": "qsgd", "levels": 3, "block": 4},
    {"kind": "sign", "block": 4},
    {"kind": "deadzone", "threshold": 0.6},
    {"kind": "rand-k", "k": 3, "then": {"kind": "qsgd", "levels": 2}},
    {"kind": "rand-k", "fraction": 0.4, "then": "anq"},
    {"kind": "rand-k", "k": 3, "then": "sign"},
    {"kind": "top-k", "k": 1000},
    {"kind": "top-k", "k": 7, "then": {"kind": "qsgd", "levels": 1}},
    {"kind": "top-k", "fraction": 0.3, "then": "sign"},
    {"kind": "top-k", "k": 2, "then": "deadzone"},
    {"kind": "top-k", "k": 2, "then": "dithered"},
    *ADAPTIVE_SPECS,
    {"kind": "rand-k", "k": 3, "then": ADAPTIVE_ANQ},
    {"kind": "top-k", "k": 3, "then": ADAPTIVE_ANQ},
]
SEGMENT_QUANTIZERS = [
    "dithered",
    "sign",
    {"kind": "qsgd", "levels": 1},
    {"kind": "rand-k", "k": 3, "then": "anq"},
    {"kind": "top-k", "k": 5, "then": {"kind": "qsgd", "levels": 1}},
    {"kind": "top-k", "k": 5, "then": ADAPTIVE_ANQ},
]
INSTANCES = [Ternary(), *(ThreeSegments(then=spec) for spec in SEGMENT_QUANTIZERS)]
RAGGED_DIMS = [5, 0, 1, 300, 17, 0, 64]
SHORT_DIMS = [5, 0, 1, 9, 17, 0, 64]
Z = 5  # standard errors: a correct quantizer fails one comparison in two million
ROUNDING = 2.0**-23  # the relative rounding error of a float32 scale


@pytest.fixture(params=SPECS + INSTANCES, ids=str)
def quantizer(request):
    return resolve_quantizer(request.param)


@pytest.fixture(params=["float64", "float32"])
def dtype(request):
    return request.param


@pytest.fixture(params=["gaussian", "flat"])
def trials(request, quantizer):
    """A vector, and samples of its quantization over both repeats and rounds."""
    x = draw_gaussian(build_rows([20])) if request.param == "gaussian" else np.resize([0.7, -0.7], 20)
    rows = build_rows([20], repeats=50 if isinstance(quantizer, Ternary) else 500)
    copies = np.tile(x, len(rows))
    return x, np.concatenate([run_round_trip(quantizer, rows, copies, t)[1] for t in range(20)]).reshape(
        -1, 20
    )


def is_mean_bounded(samples, bound):
    return samples.mean() <= bound + Z * samples.std() / np.sqrt(len(samples))


def test_bias_variance_and_contraction_match_declared_bounds(quantizer, trials):
    x, values = trials
    beta2, sigma2 = quantizer.bounds(len(x))
    kappa, delta = quantizer.damping(len(x)), quantizer.contraction(len(x))
    tolerance = ROUNDING * (x @ x)
    assert 0 < kappa <= 1 and 0 < delta <= 1
    assert is_mean_bounded(((values - x) ** 2).sum(1), beta2 * (x @ x) + sigma2 + tolerance)
    assert is_mean_bounded(
        ((kappa * values - x) ** 2).sum(1), (1 - delta) * (x @ x) + kappa**2 * sigma2 + tolerance
    )
    if quantizer.unbiased:
        error = values.std(0) / np.sqrt(len(values))
        assert (abs(values.mean(0) - x) <= Z * error + ROUNDING * abs(x)).all()


@pytest.mark.parametrize("dims", [RAGGED_DIMS, SHORT_DIMS])
def test_row_is_independent_of_batch(quantizer, dtype, dims):
    rows = build_rows(dims, 2, dtype)
    x = draw_gaussian(rows)
    batched = run_round_trip(quantizer, rows, x, 7)
    for agent in range(len(dims)):
        agent_x = x[rows.agent_starts[agent] : rows.agent_starts[agent + 1]]
        for send_rounds in ([7, 7], [-1, 7], [2, 7]):
            separate = run_round_trip(
                quantizer, rows.select_agents(slice(agent, agent + 1)), agent_x, send_rounds
            )
            assert get_row_bytes(*separate, 1) == get_row_bytes(*batched, 2 * agent + 1)


@pytest.mark.parametrize("send_rounds", [[-1, 4, 4, -1, 4, -1, 4], [-1] * 7])
def test_inactive_rows_are_not_modified(quantizer, send_rounds):
    rows = build_rows(SHORT_DIMS)
    inactive = np.flatnonzero(np.array(send_rounds) < 0)
    x, symbols, target = draw_gaussian(rows), quantizer.allocate_symbols(rows), rows.allocate_zeros() + 9
    x[concatenate_ranges(rows.starts[inactive], rows.dims[inactive])] = np.nan
    symbols.send_rounds[:], symbols.integers[:], symbols.scales[:] = send_rounds, 1, 2
    before = [get_row_bytes(symbols, target, r) for r in inactive]
    assert quantizer.bind_quantize(x, symbols)() == -1
    quantizer.bind_rebuild(symbols, target, 1.0)()
    assert [get_row_bytes(symbols, target, r) for r in inactive] == before


def test_bound_calls_read_updated_arrays_and_accumulate_with_gain(quantizer):
    rows = build_rows(RAGGED_DIMS)
    x, symbols, target = rows.allocate_zeros(), quantizer.allocate_symbols(rows), rows.allocate_zeros()
    quantize, rebuild = quantizer.bind_quantize(x, symbols), quantizer.bind_rebuild(symbols, target, -0.25)
    expected = rows.allocate_zeros()
    initial_exponents = symbols.expected_exponents.copy()
    for send_round in range(3):
        symbols.expected_exponents[:] = initial_exponents  # as in `run_round_trip`
        x[:], symbols.send_rounds[:] = draw_gaussian(rows, send_round), send_round
        assert quantize() == -1
        rebuild()
        assert (x == draw_gaussian(rows, send_round)).all()
        expected -= 0.25 * run_round_trip(quantizer, rows, x, send_round)[1]
    np.testing.assert_allclose(target, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("non_finite", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dims", [RAGGED_DIMS, SHORT_DIMS])
def test_first_non_finite_row_is_reported(quantizer, dtype, dims, non_finite):
    rows = build_rows(dims, 1, dtype)
    x = draw_gaussian(rows)
    x[rows.starts[4] - 1] = x[-1] = non_finite
    assert quantizer.bind_quantize(x, quantizer.allocate_symbols(rows))() == 3


@pytest.mark.parametrize("power", [-320, -170, -44, -40, 9, 12, 19, 25, 39, 170, 307])
def test_extreme_magnitudes_are_rejected_or_rebuilt_within_bounds(quantizer, dtype, power):
    rows = build_rows([20], 1, dtype)
    size = min(10.0**power, float(np.finfo(dtype).max) / 1e3)
    x = (draw_gaussian(rows) * np.float64(size)).astype(dtype)
    symbols, values = quantizer.allocate_symbols(rows), rows.allocate_zeros()
    if quantizer.bind_quantize(x, symbols)() == -1:
        quantizer.bind_rebuild(symbols, values, 1.0)()
        beta2, sigma2 = quantizer.bounds(20)
        # Each level lies within a fixed multiple of the error bound; float32 scales underflow at 1e-45.
        assert abs(values - x).max() <= 20 * (np.sqrt(beta2) + ROUNDING) * size + 4 * np.sqrt(sigma2) + 1e-44
    else:
        assert power > 0


def test_zero_vector_gives_zero_symbols(quantizer, dtype):
    rows = build_rows(RAGGED_DIMS, 1, dtype)
    symbols, values = run_round_trip(quantizer, rows, rows.allocate_zeros())
    assert not symbols.scales.any() and not symbols.integers.any()
    assert not (quantizer.keeps_zero and values.any())


@pytest.mark.parametrize("dims", [[], [0], [0, 0]])
def test_empty_rows_give_empty_symbols(quantizer, dims):
    symbols, values = run_round_trip(quantizer, build_rows(dims), np.zeros(0))
    assert symbols.integers.size == symbols.scales.size == values.size == 0


def test_corrupt_symbols_affect_only_their_row(quantizer, dtype):
    rows, rng = build_rows([300, 9, 300], 1, dtype), np.random.default_rng(0)
    symbols, target = quantizer.allocate_symbols(rows), rows.allocate_zeros()
    symbols.send_rounds[:] = -1, 0, -1
    rebuild, limits = quantizer.bind_rebuild(symbols, target, 1.0), np.iinfo(symbols.integers.dtype)
    for _ in range(100):
        symbols.integers[:] = rng.choice(
            [limits.min, -9, -1, 0, 3, 8, 9, 1025, limits.max], symbols.integers.size
        )
        with np.errstate(all="ignore"):
            symbols.scales[:] = rng.choice([np.nan, np.inf, -1, 1], symbols.scales.size)
            rebuild()
    assert not target[:300].any() and not target[309:].any()


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_config_round_trips(spec):
    quantizer = resolve_quantizer(spec)
    assert Quantizer.model_validate(quantizer.dump_config()) == quantizer == quantizer.resolved(7.0, 3)


@pytest.mark.parametrize(
    "spec", ["anq", {"omega": 0.3}, "dithered", "deadzone", "qsgd", "sign", "none", ADAPTIVE_ANQ], ids=str
)
def test_long_row_allocates_no_full_size_temporary(spec):
    quantizer, rows = resolve_quantizer(spec), build_rows([10**6], dtype="float32")
    x, symbols = draw_gaussian(rows), quantizer.allocate_symbols(rows)
    run_round_trip(quantizer, build_rows([100], dtype="float32"), x[:100])  # compile first
    tracemalloc.start()
    quantizer.bind_quantize(x, symbols)()
    quantizer.bind_rebuild(symbols, x, 1.0)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.size / 10
