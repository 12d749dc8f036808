"""Decodes the messages that `run.capture` stored, with the ranks' decoder, for `qnet inspect`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np

from qnet.codes.base import Code
from qnet.comm.messages import MessageCodec
from qnet.core.arrays import Floats, Ints
from qnet.core.errors import InputError, format_list
from qnet.core.rows import Rows
from qnet.core.validation_errors import validate_kind
from qnet.quantizers.base import Quantizer, decode_scales
from qnet.quantizers.exponents import compute_spacings
from qnet.results.formatting import escape_unprintable
from qnet.results.result import Result
from qnet.storage.records import Record

type Capture = tuple[Record, int]  # a `messages` record, and the sender's index in its arrays


@dataclass(frozen=True)
class DecodedMessage:
    sender: str
    round: int
    channel: int
    quantizer: Quantizer
    code: Code
    data: bytes
    scales: Floats
    spacings: Floats  # the adaptive ones
    integers: Ints
    values: Floats


def decode_captured(
    result: Result, label: str | None = None, round_: int | None = None, run_code: bool = False
) -> list[DecodedMessage]:
    """Agent `label`'s message on each channel in `round_` of repeat 0. Both default to the first captured."""
    # By agent, channel and round.
    captures: dict[int, dict[int, dict[int, Capture]]] = defaultdict(lambda: defaultdict(dict))
    for ledger in (ledger for ledger in result.ledgers if ledger.header["repeats"][0] == 0):
        for record in ledger.read_records("messages"):
            for index in np.flatnonzero(record["sent"]).tolist():
                captures[int(record["agents"][index])][record["channel"]][record["round"]] = record, index
    if not captures:
        raise InputError(f"{result.path} has no captured messages; run with run.capture above 0")
    agents = {result.labels[agent]: agent for agent in sorted(captures)}
    label = next(iter(agents)) if label is None else label
    if label not in agents:
        cause = "none of its messages was captured" if label in result.labels else "there is no such agent"
        raise InputError(f"--agent {label}: {cause}; choose from {format_list(agents)}")
    channels = captures[agents[label]]
    rounds = sorted({number for by_round in channels.values() for number in by_round})
    round_ = rounds[0] if round_ is None else round_
    if round_ not in rounds:
        raise InputError(
            f"--round {round_}: agent {label}'s messages were captured in round {format_list(rounds)}; "
            "choose one of those, or run with a higher run.capture"
        )
    sections = [record["quantizer"] for by_round in channels.values() for record, _ in by_round.values()]
    if not run_code and any(map(_has_user_kind, [*sections, result.experiment["code"]])):
        raise InputError("the quantizer or code is user code; if you trust it, pass --run-code")
    return [
        _decode_last_message(result, [by_round[number] for number in sorted(by_round) if number <= round_])
        for _, by_round in sorted(channels.items())
        if round_ in by_round
    ]


def _has_user_kind(section: Any) -> bool:
    """Any string in `section` may be a kind, since a bare one stands for ``{kind: string}``."""
    if isinstance(section, dict):
        return any(map(_has_user_kind, section.values()))
    return ":" in str(section)


def _decode_last_message(result: Result, captures: list[Capture]) -> DecodedMessage:
    """Decodes all of one sender's `captures` in order, since adaptive codes and spacings have state."""
    record, index = captures[0]
    quantizer = validate_kind(Quantizer, record["quantizer"])
    code = validate_kind(Code, result.experiment["code"])
    agent, dim, seed = record["agents"][index], record["dims"][index], result.experiment["run"]["seed"]
    rows = Rows.for_vector(dim, record["dtype"], agent=agent, seed=seed, stream=record["channel"])
    codec, values = MessageCodec(quantizer, code, rows, sender_count=1), rows.allocate_zeros()
    codec.allocate_buffer(np.zeros(0, np.int64))
    (decode_message,) = codec.bind_decoders([(values, 1.0)], decode_hosted=True)
    for record, index in captures:
        data = record["data"][index]
        codec.data[: len(data)] = np.frombuffer(data, np.uint8)
        codec.ends[0], codec.send_rounds[0], values[:] = len(data), record["round"], 0
        decode_message()
    symbols, origin = codec.hosted_symbols, (result.labels[agent], record["round"], record["channel"])
    scales, spacings = decode_scales(symbols.scales), compute_spacings(symbols.exponents)
    return DecodedMessage(*origin, quantizer, code, data, scales, spacings, symbols.integers, values)


def format_message(message: DecodedMessage, max_items: int) -> str:
    """A heading, and a line for each decoding stage from bytes to values, with up to `max_items` items."""
    data, scales, integers, values = message.data, message.scales, message.integers, message.values
    codewords = message.code.spell(integers[:max_items].tolist()) if len(integers) else None
    stages: dict[str, tuple[Sequence[object] | None, int]] = {
        "bytes": ([f"{byte:02x}" for byte in data[:max_items]] or ["(none)"], len(data)),
        "bits": ([f"{byte:08b}" for byte in data[:max_items]], len(data)),
        "scales": ([f"{scale:.6g}" for scale in scales[:max_items]], len(scales)),
        "spacing": ([f"{spacing:.6g}" for spacing in message.spacings[:max_items]], len(message.spacings)),
        "symbols": (codewords, len(integers)),
        "integers": (integers[:max_items].tolist(), len(integers)),
        "values": ([f"{value:.6g}" for value in values[:max_items]], len(values)),
    }
    code = f", code {message.code.kind}" if len(integers) else ""
    lines = [
        f"agent {escape_unprintable(message.sender)}, round {message.round}, channel {message.channel}: "
        f"{len(data):,} B for dimension {len(values):,} (quantizer {message.quantizer.kind}{code})"
    ]
    for name, (items, count) in stages.items():
        if items:
            ellipsis = f" … and {count - max_items:,} more" if count > max_items else ""
            text = f"  {name:<10}{' '.join(map(str, items))}{ellipsis}"
            lines.append(fill(text, 100, subsequent_indent=" " * 12, break_on_hyphens=False))
    return "\n".join(lines)
