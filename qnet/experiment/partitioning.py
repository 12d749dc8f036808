"""Partitions a plan among ranks."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components, shortest_path

from qnet.comm.routing import FROM, ORIGIN, STAGE, TO
from qnet.comm.shard_trees import count_shards
from qnet.core.arrays import Ints, Ragged, compute_offsets
from qnet.core.errors import InputError
from qnet.core.memory import check_memory
from qnet.experiment.plan import Plan, is_repairable
from qnet.network.graph import Graph
from qnet.network.placement import assign_ranks
from qnet.network.trees import build_shard_trees, build_spanning_trees
from qnet.problems.external import ExternalTensors


def check_rank_count(plan: Plan, ranks: int, groups: int = 1) -> None:
    """Reject a number of ranks that this plan cannot use, or at which a rank would run out of memory."""
    agents, repeats = plan.graph.agents, plan.experiment.run.repeats
    if groups > repeats:
        raise InputError(
            f"--groups {groups} is more than the {repeats} repeats to share out; use fewer groups"
        )
    if ranks // groups > agents:
        raise InputError(
            f"{ranks} ranks for {agents} agents; start at most {agents * groups}, "
            "or share out repeats or cases with --groups"
        )
    byte_count = estimate_memory(plan, ranks, groups)
    check_memory(byte_count, "a rank", "use more ranks on more hosts, or fewer repeats")


def estimate_memory(plan: Plan, ranks: int, groups: int = 1) -> float:
    """The approximate bytes of state and data on a rank: five vectors an agent, and one a remote replica."""
    agents, group_size = plan.graph.agents, ranks // groups
    replica_count = min(agents - agents / group_size, len(plan.constraint.routes) / group_size)
    vector = plan.task.dims.mean() * np.dtype(plan.task.dtype).itemsize * plan.experiment.run.repeats / groups
    data = sum(parts.values.nbytes for parts in plan.task.owned.values())
    return float((5 * agents / group_size + replica_count) * vector + data / group_size)


def partition_plan(plan: Plan, ranks: int, groups: int = 1) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The serializable fields of the ranks' assignments: the common ones, and those of each rank.

    Each of the `groups` runs the whole network for its part of the repeats.
    """
    experiment, graph, group_size = plan.experiment, _select_used_links(plan), ranks // groups
    agent_ranks = assign_ranks(graph, group_size).astype(np.int64)
    routes = _mark_rank_crossings(plan.constraint.routes, agent_ranks)
    rank_graph = _build_rank_graph(agent_ranks[graph.links], group_size)
    scheme = experiment.dump_config()
    del scheme["graph"], scheme["subspace"], scheme["problem"]
    if experiment.outages:
        scheme["outages"] = experiment.outages.index_agents(graph).dump_config()
    survivable = experiment.run.survive and experiment.algorithm.survives_failures
    group_count, component_groups = _group_components(plan)
    common = {
        "component_group_count": group_count,
        "scheme": scheme,
        "labels": graph.labels,
        "dims": plan.task.dims,
        "route_counts": np.bincount(routes[:, ORIGIN], minlength=graph.agents),
        "rank_diameter": 2 * int(shortest_path(rank_graph, unweighted=True, indices=0).max()) + groups - 1,
        "shared": plan.task.shared,
        "survivable_links": graph.links if survivable and is_repairable(plan.constraint) else None,
    }
    inward, outward = build_spanning_trees(graph)
    uses_trees = experiment.algorithm.uses_shard_trees or isinstance(experiment.problem, ExternalTensors)
    shard_count = count_shards(graph.agents, int(plan.task.dims[0])) if uses_trees else 0
    links = {
        "routes": (routes, [FROM, TO]),
        "inward_links": (inward, [0, 1]),
        "outward_links": (outward, [0, 1]),
        "shard_links": (build_shard_trees(graph, shard_count), [2, 3]),
    }
    links_by_rank = {
        name: _split_by_ends(rows, agent_ranks[rows[:, ends]], group_size)
        for name, (rows, ends) in links.items()
    }
    hosted, per_rank = _group_by_rank(agent_ranks, group_size), []
    for group, repeats in enumerate(np.array_split(np.arange(experiment.run.repeats), groups)):
        for member in range(group_size):
            rank, agents = group * group_size + member, hosted.get_part(member)
            counterparts = [other for other in (rank - group_size, rank + group_size) if 0 <= other < ranks]
            neighbours = rank_graph.indices[rank_graph.indptr[member] : rank_graph.indptr[member + 1]]
            per_rank.append(
                {
                    "agent_ranks": agent_ranks + group * group_size,
                    "peers": [*(neighbours + group * group_size).tolist(), *counterparts],
                    "component_groups": component_groups and component_groups.take(agents).values,
                    **{name: parts[member] for name, parts in links_by_rank.items()},
                    **_select_fields(plan, agents, repeats),
                }
            )
    return common, per_rank


def _select_used_links(plan: Plan) -> Graph:
    if not plan.full_constraint:
        return plan.graph
    links = np.unique(plan.constraint.routes[:, [FROM, TO]], axis=0)
    return replace(plan.graph, links=links, link_weights=np.ones(len(links)))


def _group_by_rank(ranks: Ints, count: int) -> Ragged:
    return Ragged(np.argsort(ranks, kind="stable"), compute_offsets(np.bincount(ranks, minlength=count)))


def _split_by_ends(rows: Ints, end_ranks: Ints, count: int) -> list[Ints]:
    """For each of `count` ranks, the `rows` that have it as one of their two `end_ranks`, in order."""
    outgoing, incoming = (_group_by_rank(ranks, count) for ranks in end_ranks.T)
    return [rows[np.union1d(outgoing.get_part(rank), incoming.get_part(rank))] for rank in range(count)]


def _group_components(plan: Plan) -> tuple[int, Ragged | None]:
    """A diagonal matrix commutes with a block A if it is constant on each of these groups."""
    if not plan.constraint.blocks or getattr(plan.experiment.algorithm, "preconditioner", None) != "diagonal":
        return 0, None
    count, groups = connected_components(plan.constraint.weights, directed=False)
    return int(count), Ragged(groups.astype(np.int64), compute_offsets(plan.task.dims))


def _build_rank_graph(rank_links: Ints, ranks: int) -> csr_array:
    crossing = rank_links[rank_links[:, 0] != rank_links[:, 1]].astype(np.int32)
    one_way = coo_array((np.ones(len(crossing)), tuple(crossing.T)), shape=(ranks, ranks))
    return (one_way + one_way.T).tocsr()


def _mark_rank_crossings(routes: Ints, agent_ranks: Ints) -> Ints:
    """Append CROSSES_RANKS: 1 for the first route that takes an origin's message to each other rank."""
    routes = routes[np.argsort(routes[:, STAGE], kind="stable")]
    remote = np.flatnonzero(agent_ranks[routes[:, ORIGIN]] != agent_ranks[routes[:, TO]])
    transfer_ids = routes[remote, ORIGIN] * len(agent_ranks) + agent_ranks[routes[remote, TO]]
    _, first = np.unique(transfer_ids, return_index=True)
    crosses_ranks = np.zeros(len(routes), np.int64)
    crosses_ranks[remote[first]] = 1
    return np.column_stack([routes, crosses_ranks])


def _select_fields(plan: Plan, agents: Ints, repeats: Ints) -> dict[str, Any]:
    task, starts = plan.task.select_agents(agents), compute_offsets(plan.task.dims)
    seed, optimum = plan.experiment.run.seed, plan.theory.optimum
    return {
        "rows": {"agents": agents, "repeats": repeats, "dims": task.dims, "seed": seed, "dtype": task.dtype},
        "owned": {name: vars(parts) for name, parts in task.owned.items()},
        "optimum": None if optimum is None else Ragged(optimum, starts).take(agents).values,
        "weights": _select_weights(plan, agents, starts),
    }


def _select_weights(plan: Plan, agents: Ints, starts: Ints) -> dict[str, Any]:
    blocks = plan.constraint.blocks
    row_indices = Ragged(np.arange(starts[-1]), starts).take(agents).values if blocks else agents
    selected = plan.constraint.weights[row_indices]
    if not blocks and (plan.experiment.outages or plan.experiment.run.survive):
        # Repairs add to the diagonal, so it must be stored even where it is zero.
        entries, indices = selected.tocoo(), np.arange(len(agents))
        coordinates = (np.concatenate([entries.row, indices]), np.concatenate([entries.col, agents]))
        values = np.concatenate([entries.data, 0.0 * indices])
        selected = coo_array((values, coordinates), selected.shape).tocsr()
    selected.sort_indices()
    columns = selected.indices.astype(np.int64)
    owners = np.searchsorted(starts, columns, side="right") - 1 if blocks else columns
    return {
        "starts": selected.indptr.astype(np.int64),
        "agents": owners,
        "values": selected.data,
        "components": columns - starts[owners] if blocks else None,
    }
