"""Computes a run's summary statistics and warnings as JSON values. docs/results.md defines each field."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from qnet.comm.routing import FROM, ORIGIN, TO
from qnet.core.arrays import Floats, Ints
from qnet.core.errors import format_list
from qnet.results.curves import to_decibels
from qnet.results.formatting import Totals
from qnet.results.measured_traffic import (
    describe_wire_bytes,
    list_peer_traffic,
    sum_broadcast_bytes,
    sum_wire_bytes,
)
from qnet.results.recording import Recording
from qnet.results.wire import estimate_wire_bytes
from qnet.storage.records import FORMAT_VERSION

type Note = tuple[str, str]  # a severity (fault, warning or note) and a message

# Without divergence, the error also rises if agents disagree or start at the optimum, but by far less.
_MAX_RISE_DB = 30
_INITIAL_ITERATIONS = 10
_OTHER_FIELDS = ("posterior", "run")  # which a metric of the same name must not replace
_HEADER_OVERHEAD_NOTE = (
    "headers outweigh the payload: TCP and MPI headers would be longer than these messages, "
    "so the saving in wire bytes is far smaller than the saving in payload"
)


def collect_details(result: Recording) -> dict[str, Any]:
    """The summary's fields whose size grows with the network."""
    labels = _convert_integer_labels(result.labels)
    edges = zip(result.manifest["links"].tolist(), *result.link_traffic.tolist(), strict=True)
    return {
        "labels": labels,
        "ranks": compute_rank_totals(result),
        "rank_links": list_peer_traffic(result),
        "edges": [
            {"from": labels[sender], "to": labels[receiver], "messages": message_count, "bytes": byte_count}
            for (sender, receiver), message_count, byte_count in edges
        ],
        "experiment": result.experiment,
        "versions": result.manifest["versions"],
    }


def compute_totals(result: Recording) -> Totals:
    """The summary's fields whose size does not depend on the network."""
    manifest, payload_bytes, ranks = result.manifest, result.payload_bytes, compute_rank_totals(result)
    links, routes = manifest["links"], manifest["routes"]
    component_count = result.dims[links[:, 0]] @ _count_iterations(result, links)
    float32_bytes = 4 * result.dims[routes[:, ORIGIN]] @ _count_iterations(result, routes[:, [FROM, TO]])
    mpi_traffic = np.array([[rank[name] for rank in ranks] for name in ("mpi_messages", "mpi_bytes")], int)
    wire_estimate = estimate_wire_bytes(*result.link_traffic)
    ideal_bits = sum(ledger.ideal_bits for ledger in result.ledgers)
    final_metrics = {name: float(np.mean(values[-1])) for name, (_, values) in result.metrics.items()}
    scores = {name: value if math.isfinite(value) else None for name, value in final_metrics.items()}
    scores |= result.scores
    warning = detect_divergence(result) or result.convergence.warning
    totals: Totals = {
        "format": FORMAT_VERSION,
        "name": result.name,
        "status": result.status,
        "running": result.running,
        "faults": result.faults,
        "warnings": [*filter(None, [warning]), *manifest["warnings"]],
        "missing_ranks": result.missing_ranks,
        "agents": len(result.labels),
        "iterations": result.iterations,
        "planned_iterations": None if result.is_peer else result.experiment["run"]["iterations"],
        "converged": result.converged,
        "estimated_iterations_needed": result.convergence.iterations_needed,
        "repeats": result.repeats,
        "rho": manifest["rho"],
        "steady_msd_db": result.steady_msd_db,
        "predicted_msd_db": manifest["predicted_msd_db"],
        "scores": scores,
        "payload_bytes": payload_bytes,
        "setup_bytes": sum(ledger.setup_bytes for ledger in result.ledgers),
        "broadcast_bytes": sum_broadcast_bytes(result),
        "messages": int(result.link_traffic[0].sum()),
        "catch_up_bytes": sum(ledger.late_bytes for ledger in result.ledgers),
        "bits_per_component": _divide_or_none(8 * payload_bytes, component_count),
        "ideal_bits_per_component": _divide_or_none(ideal_bits, component_count),
        "saving_over_float32": _divide_or_none(float32_bytes, payload_bytes),
        **describe_wire_bytes(result, wire_estimate),
        "estimated_wire_bytes": wire_estimate,
        "mpi_bytes": int(mpi_traffic[1].sum()),
        "mpi_messages": int(mpi_traffic[0].sum()),
        "estimated_mpi_wire_bytes": estimate_wire_bytes(*mpi_traffic),
        "loop_seconds": sum(attempt.loop_seconds for attempt in result.attempts),
    }
    totals["headers_outweigh_payload"] = wire_estimate > 2 * payload_bytes
    return totals | {name: value for name, value in scores.items() if name not in {*totals, *_OTHER_FIELDS}}


def detect_divergence(result: Recording) -> str | None:
    """A warning if the MSD (without an optimum, the loss) ended `_MAX_RISE_DB` above its initial value."""
    if result.steady_msd_db is not None:
        initial = float(to_decibels(float(np.nanmean(result.history.msd[:_INITIAL_ITERATIONS]))))
        predicted = result.manifest["predicted_msd_db"]
        name, rise = "error", result.steady_msd_db - max(initial, initial if predicted is None else predicted)
    elif "local_loss" in result.metrics and not result.is_sampler:
        losses = result.metrics["local_loss"][1].mean(axis=1)
        name, rise = "loss", float(to_decibels(losses[-1] / losses[0])) if losses[0] > 0 else 0.0
    else:
        return None
    if rise > _MAX_RISE_DB:
        return f"the run has diverged: its {name} has risen by {rise:.0f} dB; lower algorithm.step or mixing"
    return None


def collect_notes(runs: Mapping[str, Totals]) -> list[Note]:
    """Each distinct fault, warning and note. One that applies to only some of `runs` names them."""
    run_names: dict[Note, list[str]] = defaultdict(list)
    for severity in ("fault", "warning"):
        for name, totals in runs.items():
            for text in totals[f"{severity}s"]:
                run_names[severity, text].append(name)
    for name, totals in runs.items():
        if posterior := totals.get("posterior"):
            run_names["note" if posterior["mixed"] else "warning", posterior["verdict"]].append(name)
        if totals["headers_outweigh_payload"]:
            run_names["note", _HEADER_OVERHEAD_NOTE].append(name)
    notes = []
    for (severity, text), names in run_names.items():
        quoted_names = format_list((f"“{name}”" for name in names), 3)
        notes.append((severity, text if len(names) == len(runs) else f"{text} (in {quoted_names})"))
    return notes


def compute_rank_totals(result: Recording) -> list[dict[str, Any]]:
    """Each rank's host, traffic and timings, summed over all attempts."""
    ranks: dict[int, dict[str, Any]] = defaultdict(lambda: defaultdict(int))
    wire_sums = sum_wire_bytes(result)
    for ledger in result.ledgers:
        header, rank = ledger.header, ranks[ledger.header["rank"]]
        rank.update(rank=header["rank"], host=header["host"], mpi=header["mpi"], agents=len(header["agents"]))
        rank["payload_bytes"] += int(ledger.byte_counts.sum())
        rank["measured_wire_bytes"] = None if wire_sums is None else wire_sums[header["rank"]].total()
        for name in ("mpi_bytes", "mpi_messages", "loop_seconds", "coding_seconds", "waiting_seconds"):
            rank[name] += ledger.totals[name]
        remaining_seconds = rank["loop_seconds"] - rank["coding_seconds"] - rank["waiting_seconds"]
        rank["computing_seconds"] = max(0.0, remaining_seconds)
    return [dict(ranks[number]) for number in sorted(ranks)]


def _count_iterations(result: Recording, links: Ints) -> Floats:
    """Each link's iterations × repeats that the ledgers cover, so that ratios are valid for a partial run."""
    counts = np.zeros(len(result.labels))
    for ledger in result.ledgers:
        header = ledger.header
        counts[header["agents"]] += (ledger.last_iteration - header["start"]) * len(header["repeats"])
    sender_counts, receiver_counts = counts[links.T]
    is_receiver_lost = np.isin(links[:, 1], result.attempts[-1].lost_agents if result.attempts else [])
    return np.where(is_receiver_lost, np.minimum(sender_counts, receiver_counts), sender_counts)


def _convert_integer_labels(labels: list[str]) -> list[str] | list[int]:
    """Integers if every label is a canonical decimal of at most 15 digits; otherwise `labels` unchanged."""
    are_integers = all(label.isdecimal() and len(label) < 16 and str(int(label)) == label for label in labels)
    return [int(label) for label in labels] if are_integers else labels


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None
