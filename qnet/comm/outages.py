"""The `outages` section: links that close and reopen, on a schedule that both ends can compute."""

from collections.abc import Callable
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from qnet.core.arrays import Bools, Ints, Keys
from qnet.core.errors import InputError
from qnet.core.jit import bind_kernel, kernel
from qnet.core.kinds import Count, NonNegative, Settings
from qnet.core.randomness import derive_keys, draw_uniform
from qnet.core.rows import Rows
from qnet.files.labels import normalize_label
from qnet.network.graph import Graph


class Outages(Settings):
    """When each link of the graph is open. A link opens and closes in both directions at once."""

    probability: Annotated[NonNegative, Field(lt=1)] = 0.0
    """The probability that a link is closed in a period, drawn for each link and repeat."""
    cycle: Annotated[list[list[tuple[str, str]]], Field(min_length=1)] | None = None
    """Edge lists that alternate, one a period; links outside the current list are closed."""
    period: Count = 1
    """Rounds of messages for which the state of the links holds."""

    @property
    def mean_gap(self) -> float:
        """The expected number of rounds between two uses of a link, weighted by the outages' lengths."""
        return self.period * len(self.cycle or [()]) * (1 + self.probability) / (1 - self.probability)

    def index_agents(self, graph: Graph) -> Self:
        """A copy whose cycle names agents by index, after checking it against the graph."""
        if self.cycle is None:
            return self
        labels = list(map(normalize_label, graph.labels))
        indices = {label: str(agent) for agent, label in enumerate(labels)}
        edges = {frozenset((labels[a], labels[b])) for a, b in graph.links.tolist()}
        listed = {frozenset(map(normalize_label, edge)) for phase in self.cycle for edge in phase}
        for unmatched, cause in (
            (listed - edges, "is not in the graph"),
            (edges - listed, "is in no phase"),
        ):
            if unmatched:
                raise InputError(
                    f"outages.cycle: the link {min(' – '.join(sorted(edge)) for edge in unmatched)} {cause}; "
                    "the phases together must hold exactly the graph's links"
                )
        cycle = [
            [tuple(indices[normalize_label(end)] for end in edge) for edge in phase] for phase in self.cycle
        ]
        return self.model_copy(update={"cycle": cycle})

    def bind_schedule(self, links: Ints, rows: Rows) -> Callable[[int], Bools]:
        """Return a function from a round to the open links × repeats. Call `index_agents` first.

        Each call overwrites the array that the last one returned.
        """
        ends = np.sort(links, axis=1)
        keys = derive_keys(rows.seed, "outage", ends[:, :1], ends[:, 1:], rows.repeats)
        phases = [np.isin(_compute_edge_ids(ends), _compute_edge_ids(phase)) for phase in self.cycle or ()]
        listed = np.repeat(phases or [np.ones(len(links), bool)], len(rows.repeats), axis=1)
        is_open = np.zeros((len(links), len(rows.repeats)), bool)
        arguments = is_open.ravel(), keys, listed, float(self.probability)
        draw = bind_kernel(_draw_open_links, *arguments, call_types=(int,))

        def find_open_links(round_index: int) -> Bools:
            draw(round_index // self.period)
            return is_open

        return find_open_links


@kernel
def _draw_open_links(is_open: Bools, keys: Keys, phases: Bools, probability: float, period: int) -> None:
    listed = phases[period % len(phases)]
    for i in range(len(keys)):
        is_open[i] = listed[i] & (draw_uniform(keys[i], period) >= probability)


def _compute_edge_ids(edges: object) -> Ints:
    return np.sort(np.array(edges, np.int64).reshape(-1, 2), axis=1) @ np.array([2**32, 1])
