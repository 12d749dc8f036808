"""Converts vectors to messages and back. A message is a quantizer's scales, then its coded integers.

A message whose adaptive spacings are not the expected ones starts with a header that restates them.
"""

import mmap
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from qnet.codes.base import PADDING_BYTES, Batch, Code
from qnet.comm.message_cap import bind_capped_encode
from qnet.core.arrays import Bytes, Floats, Ints, compute_offsets
from qnet.core.errors import AgentDivergedError, RunError
from qnet.core.jit import bind_kernel, inlined, kernel
from qnet.core.rows import Rows
from qnet.quantizers.base import Quantizer, Symbols
from qnet.quantizers.exponents import allocate_exponents, get_max_exponent

Sinks = Sequence[tuple[Floats, float]]  # (target, gain): decoding adds gain · Q(x) to target


_HEADER_MARKER = 0xF5  # the default code never writes a byte above 242
_LARGE_ROW = 2**22  # integers in a row
_HUGE_PAGE = 2**21  # bytes
_PART_SIZE = 2**16  # components decoded at a time, unless the rank's hosted rows are more


class MessageCodec:
    """Holds one round's message for each of `rows`. The first `sender_count` agents are encoded here.

    Row r's message is ``data[begins[r]:ends[r]]``. `send_rounds[r]` is the round in which it was sent, or
    -1 if there is none. The hosted rows come first in `data`, followed by the receive buffers.
    """

    def __init__(
        self, quantizer: Quantizer, code: Code, rows: Rows, sender_count: int, scratch: Ints | None = None
    ) -> None:
        """Codecs that run one at a time may share `scratch`, which must hold the integers of all `rows`."""
        self._cap, quantizer = quantizer.message_cap, quantizer.with_selection()
        self._quantizer, self._code, self.rows = quantizer, code, rows
        self.senders = rows.select_agents(slice(sender_count))
        integers, scales = quantizer.counts(rows.dims)
        self._has_integers, self._has_scales = bool(integers.any()), bool(scales.any())
        self.spacing_count = spacing_count = quantizer.count_spacings(rows.dims)
        header_size = 1 + 2 * spacing_count if spacing_count else 0
        self.capacities = rows.expand_to_rows(
            code.capacity(integers) * (integers > 0) + 8 * scales + header_size
        )
        self.expected_exponents = allocate_exponents(len(rows) * spacing_count, rows.dtype)
        self.send_rounds, self.begins, self.ends = np.zeros((3, len(rows)), np.int64)
        self.ideal_bits = np.zeros(len(self.senders))
        self.model_rows = rows.with_dims(code.count_model_bytes(integers))
        self.decoder_models = np.zeros(self.model_rows.size, np.uint8)
        self.encoder_models = np.zeros(self.model_rows.agent_starts[sender_count], np.uint8)

        # One scratch array serves each part in turn, so a rank holds few rows' integers at once.
        sizes = integers * len(rows.repeats)
        scratch_size = max(_PART_SIZE, int(sizes[:sender_count].sum()), int(sizes.max(initial=0)))
        self._pages = mmap.mmap(-1, scratch_size * np.dtype(rows.dtype).itemsize, mmap.MAP_PRIVATE)
        self._scratch = np.frombuffer(self._pages, rows.integer_dtype) if scratch is None else scratch
        self.is_large = bool(integers.max(initial=0) >= _LARGE_ROW)
        if self._scratch.nbytes >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):  # a kernel without huge pages
                self._pages.madvise(mmap.MADV_HUGEPAGE)
        self._parts, starts = [slice(0, sender_count)], compute_offsets(sizes)
        while (first := self._parts[-1].stop) < len(sizes):
            stop = np.searchsorted(starts, starts[first] + scratch_size, side="right") - 1
            self._parts.append(slice(first, stop))
        self.hosted_symbols = self._allocate_symbols(self._parts[0])
        copy_count = 2 if spacing_count else 1  # `_attach_headers` copies messages
        self._send_capacity = copy_count * int(self.capacities[: len(self.senders)].sum()) + PADDING_BYTES
        self.data = np.empty(0, np.uint8)

    def allocate_buffer(self, sizes: Ints) -> Ints:
        """Allocate `data` with receive buffers of these sizes, and return their offsets."""
        starts = self._send_capacity + compute_offsets(sizes)
        self.data = np.empty(starts[-1] + PADDING_BYTES, np.uint8)
        return starts[:-1]

    def release_scratch(self) -> None:
        """Return the integers' pages to the system until the next round, for a large gradient to use."""
        self._pages.madvise(mmap.MADV_DONTNEED)

    def bind_encode(self, x: Floats) -> Callable[[], None]:
        """Return a function that quantizes and encodes the hosted rows of `x`."""
        symbols, count = self.hosted_symbols, len(self.senders)
        quantize, stages = self._quantizer.bind_quantize(x, symbols), []
        final = (self.data, self.begins[:count], self.ends[:count])
        coded = final
        if self._has_scales:
            begins, ends = np.zeros((2, count), np.int64)
            coded = np.empty(self._send_capacity, np.uint8), begins, ends
        if self._has_integers:
            batch = self._build_batch(self._parts[0], symbols, *coded, self.encoder_models)
            stages.append(self._code.encoder(batch))
        if self._has_scales:
            scales = (symbols.scales.view(np.uint8), symbols.scale_starts * symbols.scales.itemsize)
            arrays = *scales, symbols.send_rounds, *coded, *final, self.ideal_bits
            stages.append(bind_kernel(_attach_scales, *arrays, self._has_integers))
        if self.spacing_count:
            headers = symbols.send_rounds, *final, symbols.exponents, symbols.expected_exponents
            stages.append(bind_kernel(_attach_headers, *headers, self.ideal_bits))
        if self._cap:
            stages = [bind_capped_encode(stages, symbols, *final[1:], self.encoder_models, self._cap)]

        def encode_rows() -> None:
            if (row := quantize()) >= 0:
                raise AgentDivergedError(self.senders.get_agent(row))
            for stage in stages:
                stage()

        return encode_rows

    def bind_decoders(self, sinks: Sinks, decode_hosted: bool) -> list[Callable[[], None]]:
        """Return functions that decode messages into `sinks`: one for the hosted rows, then the rest.

        Without `decode_hosted`, which a local receiver needs, senders use the integers that they encoded.
        """
        part, symbols = self._parts[0], self.hosted_symbols
        stages = self._bind_stages(part, symbols)  # compiled even if unused, since other ranks need them
        decoders = [self._bind_part(part, symbols, stages if decode_hosted else [], sinks)]
        for part in self._parts[1:]:
            symbols = self._allocate_symbols(part)
            decoders.append(self._bind_part(part, symbols, self._bind_stages(part, symbols), sinks))
        return decoders

    def _get_row_range(self, part: slice) -> slice:
        return slice(part.start * len(self.rows.repeats), part.stop * len(self.rows.repeats))

    def _allocate_symbols(self, part: slice) -> Symbols:
        symbols = self._quantizer.allocate_symbols(self.rows.select_agents(part), self._scratch)
        row_range, count = self._get_row_range(part), self.spacing_count
        expected = self.expected_exponents[row_range.start * count : row_range.stop * count]
        return replace(symbols, send_rounds=self.send_rounds[row_range], expected_exponents=expected)

    def _build_batch(
        self, part: slice, symbols: Symbols, data: Bytes, begins: Ints, ends: Ints, models: Bytes
    ) -> Batch:
        starts, model_starts = self.model_rows.agent_starts, self.model_rows.select_agents(part).starts
        models = models[starts[part.start] : starts[part.stop]]
        integers = (symbols.integers, symbols.integer_starts, symbols.send_rounds)
        return Batch(*integers, data, begins, ends, models, model_starts, self.ideal_bits)

    def _bind_stages(self, part: slice, symbols: Symbols) -> list[Callable[[], int]]:
        row_range, decoders = self._get_row_range(part), []
        begins, ends = self.begins[row_range], self.ends[row_range]
        if self.spacing_count:
            messages, begins = (symbols.send_rounds, self.data, begins, ends), np.zeros_like(begins)
            exponents = symbols.exponents, symbols.expected_exponents, get_max_exponent(self.rows.dtype)
            decoders.append(bind_kernel(_detach_headers, *messages, begins, *exponents))
        if self._has_scales:
            scales = (symbols.scales.view(np.uint8), symbols.scale_starts * symbols.scales.itemsize)
            message_begins, begins = begins, np.zeros_like(begins)
            messages = symbols.send_rounds, self.data, message_begins, ends
            decoders.append(bind_kernel(_detach_scales, *scales, *messages, begins, self._has_integers))
        if self._has_integers:
            batch = self._build_batch(part, symbols, self.data, begins, ends, self.decoder_models)
            decoders.append(self._code.decoder(batch))
        return decoders

    def _bind_part(
        self, part: slice, symbols: Symbols, decoders: list[Callable[[], int]], sinks: Sinks
    ) -> Callable[[], None]:
        begin, end = self.rows.agent_starts[[part.start, part.stop]]
        rebuilders = [
            self._quantizer.bind_rebuild(symbols, target[begin:end], float(gain))
            for target, gain in sinks
            if len(target) >= end
        ]

        def decode_part() -> None:
            for decode in decoders:
                if (row := decode()) >= 0:
                    index = self._get_row_range(part).start + row
                    raise RunError(
                        f"cannot decode agent {self.rows.get_agent(index)}'s message: "
                        f"round={self.send_rounds[index]}, code={self._code.kind}, "
                        f"byte_count={self.ends[index] - self.begins[index]}"
                    )
            for rebuild in rebuilders:
                rebuild()

        return rebuilders[0] if len(rebuilders) == 1 and not decoders else decode_part  # saves a call


@inlined
def copy_bytes(source: Bytes, target: Bytes, position: int) -> int:
    """Copy `source` to `position` in `target`, and return the end position."""
    destination = target[position:]
    for j in range(len(source)):
        destination[j] = source[j]
    return position + len(source)


@kernel
def _attach_scales(
    scales: Bytes,
    scale_starts: Ints,
    send_rounds: Ints,
    coded: Bytes,
    coded_begins: Ints,
    coded_ends: Ints,
    data: Bytes,
    begins: Ints,
    ends: Ints,
    ideal_bits: Floats,
    has_integers: bool,
) -> None:
    position = 0
    for row in range(len(send_rounds)):
        begins[row] = position
        if send_rounds[row] >= 0:
            head = scales[scale_starts[row] : scale_starts[row + 1]]
            body = coded[coded_begins[row] : coded_ends[row]]
            is_needed = len(body) > 0 or not has_integers
            if not is_needed:  # an empty message implies zero scales
                for byte in head:
                    is_needed |= byte != 0
            if is_needed:
                position = copy_bytes(body, data, copy_bytes(head, data, position))
                ideal_bits[row] = ideal_bits[row] * has_integers + 8 * len(head)
        ends[row] = position


@kernel
def _detach_scales(
    scales: Bytes,
    scale_starts: Ints,
    send_rounds: Ints,
    data: Bytes,
    begins: Ints,
    ends: Ints,
    coded_begins: Ints,
    has_integers: bool,
) -> int:
    for row in range(len(send_rounds)):
        if send_rounds[row] < 0:
            continue
        begin, length, size = begins[row], ends[row] - begins[row], scale_starts[row + 1] - scale_starts[row]
        if length == 0 and has_integers:
            for j in range(scale_starts[row], scale_starts[row + 1]):
                scales[j] = 0
            coded_begins[row] = begin
        elif length < size or (length > size and not has_integers):
            return row
        else:
            copy_bytes(data[begin : begin + size], scales, scale_starts[row])
            coded_begins[row] = begin + size
    return -1


@inlined
def _may_have_marker(data: Bytes, begins: Ints) -> bool:
    """A branch-free test that ends most calls early. `data` is padded, so every read is in bounds."""
    has_marker = False
    for row in range(len(begins)):
        has_marker |= data[np.uint64(begins[row])] == _HEADER_MARKER
    return has_marker


@inlined
def _have_difference(first: Ints, second: Ints) -> bool:
    is_different = False
    for j in range(len(first)):
        is_different |= first[j] != second[j]
    return is_different


@kernel
def _attach_headers(
    send_rounds: Ints, data: Bytes, begins: Ints, ends: Ints,
    exponents: Ints, expected_exponents: Ints, ideal_bits: Floats,
) -> None:  # fmt: skip
    """Copy each message that needs a header to the free space after the last message, behind that header."""
    if not (_may_have_marker(data, begins) or _have_difference(exponents, expected_exponents)):
        return
    position, count = ends[-1], len(exponents) // len(send_rounds)
    for row in range(len(send_rounds)):
        body, own = data[begins[row] : ends[row]], slice(row * count, (row + 1) * count)
        has_marker = len(body) > 0 and body[0] == _HEADER_MARKER
        if send_rounds[row] >= 0 and (
            has_marker or _have_difference(exponents[own], expected_exponents[own])
        ):
            begins[row], data[position] = position, _HEADER_MARKER
            for exponent in exponents[own]:
                data[position + 1], data[position + 2] = exponent & 255, (exponent >> 8) & 255
                position += 2
            ends[row] = position = copy_bytes(body, data, position + 1)
            ideal_bits[row] += 8 + 16 * count


@kernel
def _detach_headers(
    send_rounds: Ints, data: Bytes, begins: Ints, ends: Ints, body_begins: Ints,
    exponents: Ints, expected_exponents: Ints, max_exponent: int,
) -> int:  # fmt: skip
    """Set `exponents` and `body_begins`. Return the first row with a corrupt header, or -1."""
    for j in range(len(exponents)):
        exponents[j] = expected_exponents[j]
    for row in range(len(begins)):
        body_begins[row] = begins[row]
    if not _may_have_marker(data, begins):
        return -1
    count = len(exponents) // len(send_rounds)
    for row in range(len(send_rounds)):
        if send_rounds[row] >= 0 and begins[row] < ends[row] and data[begins[row]] == _HEADER_MARKER:
            body_begins[row] += 1 + 2 * count
            if body_begins[row] > ends[row]:
                return row
            for j in range(count):
                position, index = begins[row] + 1 + 2 * j, row * count + j
                exponents[index] = data[position] | data[position + 1] << 8
                if abs(np.int64(exponents[index])) > max_exponent:
                    return row
    return -1
