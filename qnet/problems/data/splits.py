"""The kinds of `problem.split`, which assign each row to one of the agents that hold data."""

from typing import ClassVar

import numpy as np

from qnet.core.arrays import Ints, Ragged, compute_offsets
from qnet.core.errors import InputError
from qnet.core.kinds import Count, Kind, Positive
from qnet.files.labels import match_labels
from qnet.problems.base import ProblemContext
from qnet.problems.data.examples import Examples, shuffle_within_groups


class Split(Kind):
    family: ClassVar[str] = "split"
    builtin: ClassVar[dict[str, str]] = {
        "agent": "qnet.problems.data.splits:ByAgent",
        "dirichlet": "qnet.problems.data.splits:Dirichlet",
        "iid": "qnet.problems.data.splits:Iid",
        "label": "qnet.problems.data.splits:ByLabel",
    }

    def assign_rows(self, examples: Examples, context: ProblemContext, rng: np.random.Generator) -> Ints:
        """Return each row's agent index."""
        raise NotImplementedError


class ByAgent(Split):
    """The column `problem.agent_column`, or the array `agent`, contains each row's agent label."""

    kind: str = "agent"

    def assign_rows(self, examples: Examples, context: ProblemContext, rng: np.random.Generator) -> Ints:
        origin, labels = examples.origin, context.graph.labels
        if examples.agent is None:
            raise InputError(f"{origin} has no agent column; set problem.agent_column or problem.split: iid")
        remedy = "use the graph's labels, or set problem.agent_column to another column or to false"
        agents = match_labels(examples.agent, labels, origin, remedy, row_indices=examples.row_indices)
        if not context.holds_data[agents].all():
            cause = f"{origin} assigns rows to agent {labels[0]}, which is the server and holds no data"
            raise InputError(f"{cause}; assign them to the other agents, which are the clients")
        return agents


class Iid(Split):
    """Shuffles the rows and divides them equally among the agents."""

    kind: str = "iid"

    def assign_rows(self, examples: Examples, context: ProblemContext, rng: np.random.Generator) -> Ints:
        agents = np.flatnonzero(context.holds_data)
        return agents[rng.permutation(len(examples)) % len(agents)]


class ByLabel(Split):
    """Assigns labels to agents cyclically. Agents with the same label divide its rows equally."""

    kind: str = "label"
    labels: Count = 1
    """The number of labels per agent. It is increased if some labels would otherwise be unassigned."""

    def assign_rows(self, examples: Examples, context: ProblemContext, rng: np.random.Generator) -> Ints:
        agents = np.flatnonzero(context.holds_data)
        classes = _compute_class_indices(examples, len(agents) * min(self.labels, len(examples)))
        class_count = int(classes.max()) + 1
        # Shard s contains rows of class s % class_count, and each agent gets consecutive shards.
        shard_count = max(class_count, len(agents) * min(self.labels, class_count))
        shards_per_class = (shard_count - classes + class_count - 1) // class_count
        shards = classes + class_count * (shuffle_within_groups(classes, rng) % shards_per_class)
        return agents[shards * len(agents) // shard_count]


class Dirichlet(Split):
    """Divides each label's rows among the agents in proportions drawn from Dirichlet(alpha)."""

    kind: str = "dirichlet"
    alpha: Positive = 0.5
    """The concentration. Small values assign each label to few agents; large values approach iid."""

    def assign_rows(self, examples: Examples, context: ProblemContext, rng: np.random.Generator) -> Ints:
        agents, classes = np.flatnonzero(context.holds_data), _compute_class_indices(examples, 10)
        row_agents = np.empty(len(classes), np.int64)
        for label, row_count in enumerate(np.bincount(classes)):
            proportions = rng.dirichlet(np.full(len(agents), self.alpha))
            row_agents[classes == label] = rng.choice(agents, row_count, p=proportions)
        return row_agents


def _compute_class_indices(examples: Examples, bin_count: int) -> Ints:
    """Number the classes consecutively from 0. Real-valued targets form `bin_count` quantile bins."""
    if (y := examples.y) is None:
        raise InputError("problem.split: this problem has no labels to split by; use iid or an agent column")
    if y.dtype.kind == "f":
        y = np.argsort(np.argsort(y, kind="stable")) * bin_count // len(y)
    return np.unique(y, return_inverse=True)[1]


def partition_rows(examples: Examples, split: Split | None, context: ProblemContext, seed: int) -> Ragged:
    """Return each agent's row indices, in ascending order."""
    row_agents = np.zeros(len(examples), np.int64)
    if context.holders != "pooled":
        split = split or (Iid() if examples.agent is None else ByAgent())
        row_agents = split.assign_rows(examples, context, np.random.default_rng([seed, 1]))
    row_counts = np.bincount(row_agents, minlength=context.graph.agents)
    return Ragged(np.argsort(row_agents, kind="stable"), compute_offsets(row_counts))
