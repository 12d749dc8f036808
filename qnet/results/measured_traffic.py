"""Sums the wire bytes that ranks measured, and the broadcast bytes, over a run's ledgers."""

from collections import Counter, defaultdict
from typing import Any

from qnet.comm.routing import STAGE
from qnet.comm.wire_meter import UNKNOWN_PEER
from qnet.results.ledgers import RankLedger
from qnet.results.recording import Recording

_OLD_FORMAT = "the run was stored before format 5"


def find_null_reason(result: Recording) -> str | None:
    """Why `measured_wire_bytes` is null: a figure must cover every attempt that iterated."""
    if not (ledgers := _list_active_ledgers(result)):
        return "the run has recorded no iteration"
    reasons = [ledger.header.get("wire_null_reason", _OLD_FORMAT) for ledger in ledgers]
    reason = next(filter(None, reasons), None)
    return f"in one of its attempts, {reason}" if reason and not all(reasons) else reason


def sum_wire_bytes(result: Recording) -> dict[int, Counter[int]] | None:
    """The measured bytes by rank and then by peer, or None if `find_null_reason` has a reason."""
    if find_null_reason(result):
        return None
    sums: dict[int, Counter[int]] = defaultdict(Counter)
    for ledger in _list_active_ledgers(result):
        sums[ledger.header["rank"]].update(dict(ledger.totals["measured_wire_bytes_by_peer"]))
    return sums


def describe_wire_bytes(result: Recording, estimate: int) -> dict[str, Any]:
    """The summary's fields on the measurement. `wire_bytes` is the `estimate` if there is none."""
    sums, note = sum_wire_bytes(result), find_null_reason(result)
    measured = None if sums is None else sum(by_peer.total() for by_peer in sums.values())
    if measured is not None:
        headers = [ledger.header for ledger in _list_active_ledgers(result)]
        link_count, tcp_count = (sum(len(x[key]) for x in headers) for key in ("peers", "tcp_peers"))
        if tcp_count < link_count:
            note = f"only {tcp_count:,} of the {link_count:,} links between ranks use TCP"
    return {
        "wire_bytes": estimate if measured is None else measured,
        "wire_bytes_source": "estimated" if measured is None else "measured",
        "measured_wire_bytes": measured,
        "measured_wire_note": note,
    }


def list_peer_traffic(result: Recording) -> list[dict[str, int | None]]:
    """The measured bytes from each rank to each other one. `to` is None where the peer is unknown."""
    return [
        {"from": rank, "to": None if peer == UNKNOWN_PEER else peer, "measured_wire_bytes": byte_count}
        for rank, by_peer in sorted((sum_wire_bytes(result) or {}).items())
        for peer, byte_count in sorted(by_peer.items())
    ]


def sum_broadcast_bytes(result: Recording) -> int | None:
    """None if a ledger from before format 5 does not determine it."""
    total = 0
    for ledger in result.ledgers:
        if ledger.broadcast_bytes is not None:
            total += ledger.broadcast_bytes
        elif _has_equal_links(result, ledger):
            total += sum(
                dict(zip(ledger.header["links"][:, 0], ledger.byte_counts.tolist(), strict=True)).values()
            )
        else:
            return None
    return total


def _has_equal_links(result: Recording, ledger: RankLedger) -> bool:
    """Whether each link of an agent carried all of that agent's messages, and nothing else."""
    has_faults = result.experiment.get("outages") or result.experiment["run"].get("survive")
    has_relays = result.manifest["routes"][:, STAGE].any()
    return not (result.is_sampler or ledger.setup_bytes or has_faults or has_relays)


def _list_active_ledgers(result: Recording) -> list[RankLedger]:
    return [ledger for ledger in result.ledgers if ledger.last_iteration > ledger.header["start"]]
