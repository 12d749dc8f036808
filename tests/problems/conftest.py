"""Fixtures that prepare a problem and evaluate it without running an experiment."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import eye_array

from qnet.core.rows import Rows
from qnet.network.constraint import Constraint
from qnet.network.graph import Graph
from qnet.problems.base import Problem, ProblemContext, Task


def build_ring(labels):
    """Build a ring from a list of labels, or from an agent count."""
    labels = [str(label) for label in (range(labels) if isinstance(labels, int) else labels)]
    pairs = np.column_stack([np.arange(len(labels)), np.roll(np.arange(len(labels)), 1)])
    links = np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0)
    return Graph(labels, links, np.ones(len(links)))


@dataclass
class PreparedProblem:
    problem: Problem
    task: Task

    def build_costs(self, agents=None, repeats=(0,), seed=1):
        agents = np.arange(len(self.task.dims)) if agents is None else np.array(agents)
        rows = Rows(agents, np.array(repeats), self.task.dims[agents], seed, self.task.dtype)
        return self.problem.build_costs(self.task.select_agents(agents), rows)

    def compute_gradient(self, w, iteration=0, full=False, **row_selection):
        """Return the gradients (agents × repeats × dim) with every row at `w`."""
        costs = self.build_costs(**row_selection)
        rows = costs.rows
        flat, out = rows.allocate_zeros(), rows.allocate_zeros() + 7
        rows.view_3d(flat)[:] = w
        costs.bind_gradient(flat, out, full=full)(iteration)
        return rows.view_3d(out)

    def compute_theory(self, basis=None, blocks=False):
        agents = len(self.task.dims)
        basis = np.full((agents, 1), agents**-0.5) if basis is None else basis
        weights = eye_array(basis.shape[0], format="csr")
        routes = np.empty((0, 4), np.int64)
        return self.problem.compute_theory(
            self.task, Constraint(basis, weights, blocks, 0.5, True, False, routes)
        )


@pytest.fixture
def prepare_problem(tmp_path: Path):
    """A function that validates problem keys relative to `tmp_path`, and prepares the task on a graph."""

    def prepare_on_graph(agents=3, holders="all", dims=None, **keys):
        problem = Problem.model_validate(keys, context={"directory": tmp_path})
        context = ProblemContext(agents if isinstance(agents, Graph) else build_ring(agents), holders, dims)
        return PreparedProblem(problem, problem.prepare_task(context))

    return prepare_on_graph
