"""The named arrays that a checkpoint holds, and their layout in its files."""

from dataclasses import dataclass, field

import numpy as np

from qnet.core.arrays import Array, Ints
from qnet.core.rows import Rows


@dataclass
class StateRegistry:
    """Each array has rows for hosted agents, optionally followed by replicas of other ranks' agents."""

    hosted_agents: Ints
    _entries: list[tuple[str, Rows, Array, bool]] = field(default_factory=list)

    def register_array(self, name: str, rows: Rows, values: Array, *, is_saved: bool = True) -> Array:
        """An array that is not saved is restored from the saved one of the same name."""
        self._entries.append((name, rows, values, is_saved))
        return values

    def export_arrays(self) -> dict[str, Array]:
        """Views of the hosted agents' part of each state, with its layout."""
        arrays = {}
        for name, rows, values, is_saved in self._entries:
            count = int(np.isin(rows.agents, self.hosted_agents).sum())
            if is_saved:
                arrays[f"{name}.values"] = values[: rows.agent_starts[count]]
                arrays[f"{name}.agents"] = np.stack([rows.agents[:count], rows.dims[:count]])
        return arrays

    def list_arrays(self) -> list[Array]:
        """Every array in full, replicas included, which restores the same rank without any other's."""
        return [values for _, _, values, _ in self._entries]

    def list_agents(self) -> Ints:
        return np.unique(
            np.concatenate([self.hosted_agents, *(rows.agents for _, rows, _, _ in self._entries)])
        )

    def import_arrays(self, arrays: dict[str, Array]) -> None:
        """Copy each row that this rank holds from one rank's exported `arrays` and their `repeats`."""
        repeats = arrays["repeats"]
        for name, rows, values, _ in self._entries:
            agents, dims = arrays[f"{name}.agents"]
            stored_rows, stored = Rows(agents, repeats, dims), arrays[f"{name}.values"]
            _, local_indices, indices = np.intersect1d(rows.agents, agents, return_indices=True)
            first, last = max(rows.repeats[0], repeats[0]), min(rows.repeats[-1], repeats[-1])
            sizes = dims[indices] * max(last + 1 - first, 0)
            targets = rows.agent_starts[local_indices] + dims[indices] * (first - rows.repeats[0])
            sources = stored_rows.agent_starts[indices] + dims[indices] * (first - repeats[0])
            for target, source, size in zip(targets.tolist(), sources.tolist(), sizes.tolist(), strict=True):
                values[target : target + size] = stored[source : source + size]


def select_agent_arrays(arrays: dict[str, Array], agents: Ints) -> dict[str, Array]:
    """The part of a rank's exported `arrays` that belongs to `agents`."""
    selected = {"repeats": arrays["repeats"]}
    for name in (key.removesuffix(".agents") for key in arrays if key.endswith(".agents")):
        layout, values = arrays[f"{name}.agents"], arrays[f"{name}.values"]
        mask, sizes = np.isin(layout[0], agents), layout[1] * len(arrays["repeats"])
        selected[f"{name}.agents"] = layout[:, mask]
        selected[f"{name}.values"] = values if mask.all() else values[np.repeat(mask, sizes)]
    return selected
