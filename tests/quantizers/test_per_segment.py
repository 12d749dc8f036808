"""Tests the `per-segment` wrapper against its inner quantizer, alone and in a run."""

from dataclasses import replace

import numpy as np
import pytest

import qnet
from qnet.core.errors import InputError
from qnet.core.randomness import derive_keys
from qnet.core.rows import Rows
from qnet.quantizers.base import Quantizer
from tests.launching import run_on_ranks
from tests.quantizers.support import (
    build_rows,
    draw_gaussian,
    get_row_bytes,
    resolve_quantizer,
    run_round_trip,
)

SEGMENTS = {"weight": [3, 4], "bias": [7], "temperature": []}
SIZES = [12, 7, 1]
EXPERIMENT = {
    "graph": {"kind": "ring", "agents": 4},
    "problem": {"kind": "regression", "dim": 20},
    "algorithm": {"kind": "actc", "step": 0.02},
    "run": {"iterations": 300, "repeats": 2},
}


def build_spec(then, segments=SEGMENTS):
    return {"kind": "per-segment", "then": then, "segments": segments}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "then", ["qsgd", "sign", "dithered", "none", "rand-k", {"kind": "top-k", "k": 3, "then": "qsgd"}], ids=str
)
def test_output_equals_inner_quantizer_applied_to_each_segment(then, dtype):
    quantizer = resolve_quantizer(build_spec(then))
    rows = Rows(np.array([5, 2]), np.array([1, 3]), np.array([20, 20]), 7, dtype, stream=1)
    x, send_rounds = draw_gaussian(rows), [4, 9, 0, 4]
    actual = run_round_trip(quantizer, rows, x, send_rounds)
    for row, vector in enumerate(x.reshape(4, 20)):
        expected = []
        for index, segment in enumerate(np.split(vector, np.cumsum(SIZES)[:-1])):
            number = derive_keys(0, "segment", rows.get_agent(row), rows.repeats[row % 2], index)
            segment_rows = replace(rows, agents=number, repeats=np.array([0]), dims=np.array([len(segment)]))
            result = run_round_trip(quantizer.then, segment_rows, segment, send_rounds[row])
            expected.append(get_row_bytes(*result, 0))
        assert get_row_bytes(*actual, row) == [b"".join(parts) for parts in zip(*expected, strict=True)]


def test_segments_repeats_and_agents_draw_different_numbers():
    quantizer = resolve_quantizer(build_spec("dithered", {"a": [10], "b": [10]}))
    rows = build_rows([20, 20], repeats=2)
    assert len(np.unique(run_round_trip(quantizer, rows, rows.allocate_zeros())[1])) == rows.size


def test_bounds_and_gains_combine_segments():
    qsgd = resolve_quantizer(build_spec({"kind": "qsgd", "levels": 4}))
    assert qsgd.bounds(20) == pytest.approx((0.75, 0))
    assert [qsgd.damping(20), qsgd.contraction(20)] == pytest.approx([1 / 1.75] * 2)
    assert [counts.tolist() for counts in qsgd.counts(np.array([20, 20]))] == [[20, 20], [3, 3]]
    dithered = resolve_quantizer(build_spec({"kind": "dithered", "width": 3}))
    assert dithered.bounds(20) == pytest.approx((0, 15)) and not dithered.keeps_zero
    sign = resolve_quantizer(build_spec("sign"))
    assert [sign.damping(20), sign.contraction(20), sign.estimate_contraction(20)] == pytest.approx(
        [1, 1 / 12, 0.5]
    )
    assert qsgd.unbiased and not sign.unbiased


def test_with_segments_fills_only_omitted_segments():
    omitted, explicit = map(Quantizer.model_validate, ["per-segment", build_spec("sign", {"all": [20]})])
    assert omitted.with_segments({"weight": (4, 5)}).dump_config()["segments"] == {"weight": [4, 5]}
    assert explicit.with_segments(SEGMENTS) == explicit
    assert explicit.then.with_segments(SEGMENTS) is explicit.then


def test_omitted_segments_quantize_vectors_of_any_length_as_one_segment():
    rows = build_rows([5, 0, 9])
    x = draw_gaussian(rows)
    wrapped, inner = resolve_quantizer(build_spec("sign", None)), resolve_quantizer("sign")
    assert np.array_equal(run_round_trip(wrapped, rows, x)[1], run_round_trip(inner, rows, x)[1])


def test_segments_that_do_not_sum_to_the_dimension_are_rejected():
    with pytest.raises(InputError, match=r"quantizer\.segments: the sizes sum to 20, but .* dimension 21"):
        qnet.quantize(np.ones(21), build_spec("qsgd"))
    with pytest.raises(InputError, match="dimension 19"):
        resolve_quantizer(build_spec("qsgd")).allocate_symbols(build_rows([20, 19]))


def test_run_with_equal_segments_matches_blockwise_quantizer(tmp_path):
    cases = {
        "segments": {"quantizer": build_spec("sign", {"weight": [2, 4], "bias": [8], "gain": [4]})},
        "blocks": {"quantizer": {"kind": "sign", "block": 8}},
    }
    algorithm = {"kind": "error-feedback", "step": 0.02}
    results = qnet.run(EXPERIMENT | {"algorithm": algorithm, "cases": cases}, tmp_path)
    assert results["segments"].status == "complete"
    assert np.array_equal(results["segments"].estimates, results["blocks"].estimates)
    assert np.array_equal(results["segments"].link_traffic, results["blocks"].link_traffic)


@pytest.mark.mpi
def test_run_is_independent_of_rank_count(tmp_path):
    experiment = EXPERIMENT | {"quantizer": build_spec("qsgd")}
    one_rank, three_ranks = (run_on_ranks(n, experiment, tmp_path / str(n)) for n in (1, 3))
    assert one_rank.status == "complete" and np.any(one_rank.estimates)
    assert np.array_equal(one_rank.estimates, three_ranks.estimates)
