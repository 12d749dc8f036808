"""Rebuilds a stored run's posterior on the pooled data, to evaluate the potential U at its draws."""

from datetime import datetime
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from qnet.core.arrays import Floats
from qnet.core.errors import InputError
from qnet.core.rows import Rows
from qnet.core.user_code import unload_modules
from qnet.network.graph import Graph
from qnet.problems.base import DataCosts, Problem, ProblemContext
from qnet.problems.data.problem import DataProblem
from qnet.problems.supervised import Supervised
from qnet.results.recording import Recording


class TargetDistribution:
    """The posterior ∝ exp(−U). Raises InputError, with the cause, if its data or model cannot be loaded."""

    def __init__(self, result: Recording, run_code: bool) -> None:
        self._problem, paths = _load_problem(result, run_code)
        start_time = datetime.fromisoformat(result.manifest["started"]).timestamp() + 1  # stored rounded down
        self.modified_files = [path for path in paths if path.is_file() and path.stat().st_mtime > start_time]
        problem, links, dim = self._problem, result.manifest["links"], result.dims[0]
        graph = Graph(result.labels, links, np.ones(len(links)))
        self._task = task = problem.prepare_task(ProblemContext(graph, "pooled"))
        if task.dims[0] != dim:
            raise InputError(f"the data now give dimension {task.dims[0]}, and the run had {dim}")
        rows = Rows.for_vector(dim, task.dtype)
        costs = problem.build_costs(task.select_agents(rows.agents), rows)
        assert isinstance(costs, DataCosts)
        self._costs, self._theta, self._gradient = costs, rows.allocate_zeros(), rows.allocate_zeros()
        self.row_count = int(costs.sizes[0])
        self.labels = problem.get_test_labels(task) if isinstance(problem, Supervised) else None

    def compute_potentials(self, draws: Floats) -> Floats:
        """U at each of `draws` (count × dim)."""
        prior_weight, potentials = self._problem.prior_precision / 2, []
        for draw in draws:
            self._theta[:] = draw
            mean_loss = self._costs.compute_losses(self._theta)[0]
            potentials.append(self.row_count * mean_loss + prior_weight * float(self._theta @ self._theta))
        return np.array(potentials)

    def compute_gradients(self, draws: Floats) -> Floats:
        """∇U at each of `draws`."""
        update_gradient, gradients = self._costs.bind_gradient(self._theta, self._gradient, full=True), []
        for draw in draws:
            self._theta[:] = draw
            update_gradient(0)
            gradients.append(self.row_count * self._gradient + self._problem.prior_precision * self._theta)
        return np.array(gradients)

    def predict_probabilities(self, draws: Floats) -> Floats:
        """Class probabilities of the held-out rows, averaged over `draws`."""
        assert isinstance(self._problem, Supervised)
        return self._problem.predict_probabilities(self._task, draws)


def _load_problem(result: Recording, run_code: bool) -> tuple[DataProblem, list[Path]]:
    """The run's problem, and the paths of its input files."""
    config, files = result.experiment["problem"], list[str]()
    if config.keys() & {"factory", "gradient"} and not run_code:
        raise InputError("the model is user code; if you trust it, pass --run-code or run_code=True")
    unload_modules()
    try:
        problem = Problem.model_validate(config, context={"files": files, "directory": result.path})
    except ValidationError as error:
        raise InputError(f"the stored problem is not valid here ({error.errors()[0]['msg']})") from None
    assert isinstance(problem, DataProblem)
    return problem, list(map(Path, files))
