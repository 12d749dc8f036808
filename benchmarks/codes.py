"""Compares qnet's codes with NumPy + bitarray and with constriction's ANS coder, on the same symbols."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import constriction
import numpy as np
from bitarray import bitarray, decodetree

from benchmarks.harness import Measurement, measure_min_seconds
from qnet.codes.adaptive import Adaptive
from qnet.codes.base import Code
from qnet.codes.terminator import Terminator
from qnet.core.arrays import Ints
from qnet.core.rows import Rows
from qnet.quantizers.anq import Anq

DIMS = (10**5, 10**6)
# The symbols are rounded Gaussians with these standard deviations.
STANDARD_DEVIATIONS = {"sparse": 0.2, "a third nonzero": 0.5, "dense": 2, "wide": 100}
ETA = 0.25


def run_benchmark() -> Iterator[Measurement]:
    for dim in DIMS:
        yield from _measure_terminator(dim)
        for label, standard_deviation in STANDARD_DEVIATIONS.items():
            yield from _measure_adaptive(dim, label, standard_deviation)


def _bind_codec(code: Code, integers: Ints) -> tuple[Callable[[], None], Callable[[], int], Ints, Ints]:
    """Return encode and decode for one row, the decoder's output, and the array of message end offsets."""
    sender = code.allocate_batch(integers, np.array([0, len(integers)]))
    receiver = replace(sender, integers=np.zeros_like(integers), models=sender.models.copy())
    return code.encoder(sender), code.decoder(receiver), receiver.integers, sender.ends


def _measure_terminator(dim: int) -> Iterator[Measurement]:
    """Use base 3, whose symbols have two bits each, so that bitarray can write it as a prefix code."""
    rng, quantizer, code = np.random.default_rng(1), Anq(eta=ETA), Terminator(base=3)
    x = rng.standard_normal(dim)
    symbols = quantizer.allocate_symbols(Rows.for_vector(dim, "float64"))
    quantize = quantizer.bind_quantize(x, symbols)
    encode, decode, received, _ = _bind_codec(code, symbols.integers)

    symbol_bits = str.maketrans({"#": "00", "1": "01", "2": "10", "3": "11"})
    integers = range(-20, 21)
    codebook = {
        integer: bitarray(codeword.translate(symbol_bits))
        for integer, codeword in zip(integers, code.spell(integers), strict=True)
    }
    tree = decodetree(codebook)

    def encode_with_bitarray() -> bitarray:
        bits = bitarray()
        bits.encode(codebook, np.floor(x / (2 * ETA) + rng.random(dim)).astype(np.int64).tolist())
        return bits

    message = encode_with_bitarray()
    for operation, functions in {
        "Quantize + encode": (lambda: (quantize(), encode()), encode_with_bitarray),
        "Decode": (decode, lambda: np.fromiter(message.decode(tree), np.int64, dim)),
    }.items():
        qnet_ns, baseline_ns = (1e9 * measure_min_seconds(function) / dim for function in functions)
        workload = f"{operation}, {dim:,} components"
        yield Measurement(workload, "ns each", qnet_ns, baseline_ns, "NumPy + bitarray", target_ratio=8)
    assert np.array_equal(received, symbols.integers)


def _measure_adaptive(dim: int, label: str, standard_deviation: float) -> Iterator[Measurement]:
    """constriction receives the exact histogram in advance; its time and size exclude that histogram."""
    integers = np.rint(np.random.default_rng(2).normal(0, standard_deviation, dim)).astype(np.int64)
    encode, decode, received, message_ends = _bind_codec(Adaptive(), integers)
    _, symbols, counts = np.unique(integers, return_inverse=True, return_counts=True)
    symbols = symbols.astype(np.int32)
    model = constriction.stream.model.Categorical(counts / dim, perfect=False)

    def round_trip_with_ans() -> int:
        """Encode and decode, and return the compressed size in bytes."""
        coder = constriction.stream.stack.AnsCoder()
        coder.encode_reverse(symbols, model)
        compressed = coder.get_compressed()
        constriction.stream.stack.AnsCoder(compressed).decode(model, dim)
        return compressed.nbytes

    workload = f"adaptive, {dim:,} components, {label}"
    qnet_ns = 1e9 * measure_min_seconds(lambda: (encode(), decode())) / dim
    ans_ns = 1e9 * measure_min_seconds(round_trip_with_ans) / dim
    yield Measurement(f"Encode + decode, {workload}", "ns each", qnet_ns, ans_ns, "constriction ANS", 2)
    assert np.array_equal(received, integers)
    qnet_bits, ans_bits = 8 * int(message_ends[0]) / dim, 8 * round_trip_with_ans() / dim
    entropy = float(-(counts @ np.log2(counts / dim)) / dim)
    yield Measurement(f"Size, {workload}", "bits each", qnet_bits, entropy, "the symbols' entropy", 1 / 1.03)
    yield Measurement(f"Size, {workload}", "bits each", qnet_bits, ans_bits, "constriction ANS")
