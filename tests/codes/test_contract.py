"""Tests the contract of `Code` on every built-in code and on a `PlainCode` subclass."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np
import pytest

from qnet.codes.base import PADDING_BYTES, Code
from tests.codes.support import SENTINEL, Loopback, Raw, draw_row

SETTINGS = [
    *({"kind": "terminator", "base": base} for base in (2, 3, 4, 6, 15, 256, 65535)),
    *({"kind": "fixed", "width": width} for width in (None, 1, 4, 60, 64)),
    *({"kind": "elias", "variant": variant} for variant in ("gamma", "delta")),
    {"kind": "prefix", "table": {0: "0", 1: "10", -1: "11"}},
    {"kind": "prefix", "table": {0: "01", -2: "1" * 56, 127: "1" * 20 + "0"}},
    {"kind": "adaptive"},
    {"kind": "adaptive", "learn_up_to": 20},
    {"kind": "adaptive", "blocks_from": 64},
]
CODES = [*map(Code.model_validate, SETTINGS), Raw()]
COUNTS = [5, 0, 1, 2, 3, 4, 5, 5, 6, 0, 13, 21, 64, 300, 5]

parametrize_codes = pytest.mark.parametrize(
    "code", CODES, ids=lambda code: "-".join(map(str, code.dump_config().values()))[:30]
)


def draw_rows(rng, counts=COUNTS, dtype="int64"):
    return [draw_row(rng, count, dtype) for count in counts]


def allocate_guarded(size, dtype, at_end):
    """Return an array that ends (if `at_end`) or starts at a guard page, whose access is a segfault."""
    page, length = mmap.PAGESIZE, size * np.dtype(dtype).itemsize
    padded_length = -(-length // page) * page
    memory = np.frombuffer(mmap.mmap(-1, padded_length + 2 * page), np.uint8)
    for offset in (0, page + padded_length):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    return memory[page + (padded_length - length) * at_end :][:length].view(dtype)


def test_suite_covers_every_builtin_code():
    assert {code.kind for code in CODES} >= set(Code.builtin)


@parametrize_codes
def test_config_round_trips(code):
    assert type(code).model_validate(code.dump_config()) == code


@parametrize_codes
@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_integers_round_trip_within_capacity(code, dtype):
    rng, link = np.random.default_rng(1), Loopback(code, COUNTS, dtype)
    for _ in range(60):
        inactive = np.flatnonzero(rng.random(len(COUNTS)) < 0.2)
        sizes = np.array([len(message) for message in link.send_rows(draw_rows(rng, dtype=dtype), inactive)])
        assert (sizes <= code.capacity(np.array(COUNTS))).all()
        assert not sizes[inactive].any()
        assert link.sender.begins.tolist() == [0, *link.sender.ends[:-1]]
        assert 8 * (sizes.sum() - len(COUNTS)) * 0.95 <= link.ideal_bits <= 8 * sizes.sum()


@parametrize_codes
def test_inactive_rows_leave_models_unchanged(code):
    rng, link = np.random.default_rng(2), Loopback(code, COUNTS)
    link.send_rows(draw_rows(rng))
    before = link.sender.models.copy()
    assert not any(link.send_rows(draw_rows(rng), range(len(COUNTS))))
    assert np.array_equal(link.sender.models, before)


@parametrize_codes
def test_message_is_independent_of_batch_and_dtype(code):
    rng, batched = np.random.default_rng(3), Loopback(code, COUNTS, "int32")
    single_row_links = [Loopback(code, [count]) for count in COUNTS]
    for _ in range(8):
        rows = draw_rows(rng, dtype="int32")
        assert batched.send_rows(rows) == [
            link.send_rows([row])[0] for link, row in zip(single_row_links, rows, strict=True)
        ]


@parametrize_codes
def test_model_is_the_only_state(code):
    rng, link = np.random.default_rng(4), Loopback(code, COUNTS)
    for _ in range(4):
        resumed = Loopback(code, COUNTS)
        resumed.sender.models[:] = resumed.receiver.models[:] = link.sender.models
        rows = draw_rows(rng)
        assert resumed.send_rows(rows) == link.send_rows(rows)


@parametrize_codes
def test_decoder_accepts_messages_at_arbitrary_offsets(code):
    rng = np.random.default_rng(5)
    for _ in range(8):
        rows, link = draw_rows(rng), Loopback(code, COUNTS)
        messages, batch = link.send_rows(rows), link.receiver
        data = bytearray()
        for row in rng.permutation(len(rows)):
            data += rng.bytes(rng.integers(3)) + messages[row]
            batch.begins[row], batch.ends[row] = len(data) - len(messages[row]), len(data)
        batch.integers[:], batch.models[:] = SENTINEL, 0
        assert (
            code.decoder(replace(batch, data=np.frombuffer(data + b"\xff" * PADDING_BYTES, np.uint8)))() == -1
        )
        assert np.array_equal(batch.integers, np.concatenate(rows))


def generate_corruptions(rng, message):
    yield message[: rng.integers(len(message) + 1)]
    yield message + rng.bytes(rng.integers(1, 20))
    yield rng.bytes(len(message) + 1)
    yield bytes([rng.choice([0, 255])]) * int(rng.integers(40))
    for prefix_length in (3, 12, len(message)):
        flipped = bytearray(message or b"\0")
        flipped[rng.integers(max(min(prefix_length, len(message)), 1))] ^= 1 << rng.integers(8)
        yield bytes(flipped)


@parametrize_codes
@pytest.mark.parametrize("count", [0, 1, 5, 7, 200])
def test_corrupt_messages_cause_no_out_of_bounds_access(code, count):
    rng, outcomes = np.random.default_rng(6), set()
    for trial in range(12):
        at_end = trial % 2
        link = Loopback(code, [count])
        (message,) = link.send_rows([draw_row(rng, count)])
        batch = replace(link.receiver, integers=allocate_guarded(count, "int64", at_end))
        batch = replace(batch, data=allocate_guarded(len(message) + 40 + PADDING_BYTES, "uint8", at_end))
        decode = code.decoder(batch)
        for corrupted in generate_corruptions(rng, message):
            batch.begins[0] = (len(batch.data) - PADDING_BYTES - len(corrupted)) * at_end
            batch.ends[0] = batch.begins[0] + len(corrupted)
            batch.data[batch.begins[0] : batch.ends[0]] = memoryview(corrupted)
            outcomes.add(decode())
    assert 0 in outcomes and outcomes <= {0, -1}


@parametrize_codes
def test_decoder_returns_first_corrupt_row(code):
    link = Loopback(code, [300] * 4)
    link.send_rows([np.arange(300)] * 4)
    link.receiver.models[:] = 0
    link.receiver.ends[1:3] += 40
    assert link.decode() == 1
