"""Summarizes a plan, for `qnet check`."""

from pathlib import Path

import numpy as np

from qnet.core.errors import format_list
from qnet.core.kinds import Settings
from qnet.experiment.advice import collect_warnings, describe_stall
from qnet.experiment.partitioning import check_rank_count, estimate_memory
from qnet.experiment.plan import Plan
from qnet.problems.texts import unpack_texts


def format_outline(title: str, plan: Plan, ranks: int) -> str:
    check_rank_count(plan, ranks)
    experiment, graph, constraint, dims = plan.experiment, plan.graph, plan.constraint, plan.task.dims
    degrees = np.bincount(graph.links[:, 0], minlength=graph.agents)
    links = f"{len(graph.links):,} directed links" if graph.directed else f"{len(graph.links) // 2:,} links"
    relays = int((constraint.routes[:, 0] > 0).sum())
    predicted, mebibytes = plan.predicted_msd_db, estimate_memory(plan, ranks) / 2**20
    lines = {
        "graph": f"{graph.agents:,} agents, {links}, degree {_format_range(degrees)}",
        "agent order": format_list(graph.labels),
        "subspace": f"{experiment.subspace.kind}, rank {constraint.basis.shape[1]}"
        + (f", {relays:,} relayed messages a round" if relays else ""),
        "ρ(A − P_U)": f"{constraint.rho:.6g}" + ("" if constraint.rho_exact else " (estimated)"),
        "problem": f"{experiment.problem.kind}, dimension {_format_range(dims)}",
        "algorithm": _format_keys(experiment.algorithm),
        "optimizer": _format_keys(experiment.optimizer),
        "quantizer": _format_keys(experiment.quantizer),
        "code": _format_keys(experiment.code),
        "run": f"{experiment.run.iterations:,} iterations × {experiment.run.repeats:,} repeats",
        "predicted MSD": "no closed form"
        if predicted is None
        else f"{predicted:.2f} dB, uncompressed, for a small step",
        "memory": f"an estimated {mebibytes:,.1f} MiB of state and data a rank, at -n {ranks}",
    }
    body = [f"  {name:<14} {text}" for name, text in lines.items() if text]
    body += [f"  chosen: {line}" for line in plan.format_reasons()]
    warnings = (
        collect_warnings(plan) + _check_private_files(plan) + list(filter(None, [describe_stall(plan)]))
    )
    return "\n".join([title, *body, *(f"  warning: {warning}" for warning in warnings)])


def _check_private_files(plan: Plan) -> list[str]:
    """No error, since an agent's own file need exist only on its host."""
    files = unpack_texts(plan.task.owned["files"]) if "files" in plan.task.owned else []
    missing = format_list((file for names in files for file in names if not Path(file).is_file()), 3)
    return [f"this host lacks {missing}; each agent needs its file where it runs"] if missing else []


def _format_range(values: np.ndarray) -> str:
    return f"{values.min():,}" if values.min() == values.max() else f"{values.min():,} to {values.max():,}"


def _format_keys(section: Settings | None) -> str:
    keys = section.dump_config() if section else {}
    shown = [f"{key} {x:.4g}" if isinstance(x, float) else f"{key} {x}" for key, x in keys.items()]
    return ", ".join(shown).removeprefix("kind ")
