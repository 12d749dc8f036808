"""Drives the exchange engine with a model's parameters. One iteration of the ledger is one optimizer step."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from qnet.algorithms.gossip import Gossip
from qnet.algorithms.sharded import Sharded
from qnet.comm.traffic import BROADCAST_BYTES, BYTES, MESSAGES
from qnet.core.errors import AgentDivergedError, InputError, RunError, format_list
from qnet.experiment.assignment import Assignment
from qnet.experiment.description import Scheme
from qnet.problems.neural.flattening import FlatTensors
from qnet.runner.session import ExternalDriver
from qnet.torch.schedule import RoundSchedule
from qnet.torch.tensors import ModelTensors, Tensors, equalize_tensors

if TYPE_CHECKING:
    from qnet.comm.transport import Transport


class TorchDriver(ExternalDriver):
    """The engine sees all local steps of a round as one. A round follows the iteration `round_end` − 1."""

    def __init__(
        self,
        tensors: ModelTensors,
        buffer_rounds: int,
        assignment: Assignment,
        scheme: Scheme,
        transport: Transport | None,
    ) -> None:
        self._tensors, self._buffer_rounds, self._agent_count = tensors, buffer_rounds, len(assignment.dims)
        self.parameters = FlatTensors(tensors.list_trainable())
        period = cast(Gossip, scheme.algorithm).local_steps
        max_period = getattr(scheme.algorithm, "max_local_steps", None) or period
        self.schedule, self.round_end = RoundSchedule(period, max(max_period, period), period), 0
        algorithm = scheme.algorithm.model_copy(update={"local_steps": 1})
        super().__init__(assignment, scheme.model_copy(update={"algorithm": algorithm}), transport)

    def run_setup(self, is_resume: bool) -> None:
        super().run_setup(is_resume)
        trees = self.context.shard_trees
        if is_resume:  # the caller restores the variables
            tensors, variables = self._tensors.list_all(), self.list_variables()
            self._equalize_tensors({name: x for name, x in tensors.items() if name not in variables})
        else:
            self.set_start_point()
        for link, counts in trees.traffic.items():
            self.setup_traffic[link] += counts[[MESSAGES, BYTES]].astype(np.int64)
            self.context.setup_broadcast_bytes += int(counts[BROADCAST_BYTES])
        trees.traffic.clear()

    def list_variables(self) -> Tensors:
        """The tensors that training changes, including parameters that have been frozen since the start."""
        return self.parameters.tensors | self._tensors.list_buffers()

    def set_start_point(self) -> None:
        """Collective. Give all ranks rank 0's model, and start the algorithm from it."""
        self._equalize_tensors(self._tensors.list_all())
        start = self.parameters.read_vector(self.estimate)
        for state in self.context.start_states:
            state.reshape(-1, len(start))[:] = start

    def average_models(self) -> None:
        """Collective. `sharded` already has a common model, so only its buffers cost bytes."""
        if name := cast(Gossip, self.scheme.algorithm).common_state:
            self.estimate[:] = self.engine.get_state(name)
            self.parameters.write_vector(self.estimate)
        self._equalize_tensors(self.list_variables(), averages=True)

    def _bind_learner(self) -> Callable[[int], None]:
        engine, algorithm = self.engine, self.scheme.algorithm
        self._start_round: Callable[[int], None]
        if isinstance(algorithm, Sharded):  # its round reads ψ from w, which saves a copy of the model
            engine.compile_round(algorithm.run_round)
            self._psi, self._start_round = engine.estimate, engine.start_round
        else:
            self._psi, self._start_round = engine.scratch, super()._bind_learner()
        return lambda iteration: self._run_round() if iteration + 1 == self.round_end else None

    def _run_round(self) -> None:
        known = self.parameters.tensors
        if added := [name for name, x in self._tensors.list_trainable().items() if known.get(name) is not x]:
            raise InputError(
                f"{format_list(added)} became trainable inside the block, and would not be exchanged; "
                "leave the block, and create another DecentralizedOptimizer"
            )
        if self._psi is not self.estimate:
            self._psi[:] = self.estimate
        self.parameters.add_changes(self._psi)
        try:
            self._start_round(self.schedule.round_index)
            self.engine.finish_round()
        except AgentDivergedError as error:
            names = format_list(name for name, x in known.items() if not x.isfinite().all())
            raise RunError(
                f"{self.assignment.format_rank(error.agent)} diverged by step {self.round_end}: "
                f"{names or 'a parameter'} is NaN or too large; lower the learning rate or clip the gradients"
            ) from None
        self.parameters.write_vector(self.estimate)
        self.schedule.round_index += 1
        if self.schedule.round_index % self._buffer_rounds == 0:
            self._equalize_tensors(self._tensors.list_buffers(), averages=True)

    def _equalize_tensors(self, tensors: Tensors, averages: bool = False) -> None:
        equalize_tensors(self.context.shard_trees, tensors, self._agent_count, averages)
