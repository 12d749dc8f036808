"""Drives one rank's exchange engine with the experiment's problem and optimizer, or with its sampler."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from qnet.algorithms.agent import Agent
from qnet.algorithms.gossip import Gossip
from qnet.comm.context import ChannelContext
from qnet.comm.reduction import TreeReducer
from qnet.core.arrays import Floats
from qnet.core.errors import EquationError, InputError
from qnet.core.tracing import Vector
from qnet.engine import ExchangeEngine
from qnet.experiment.assignment import Assignment
from qnet.experiment.description import Scheme
from qnet.problems.custom import CustomCosts
from qnet.runner.buffers import BufferExchange
from qnet.runner.conditioning import Conditioner
from qnet.runner.output_average import OutputAverage

if TYPE_CHECKING:
    from qnet.comm.transport import Transport


class Driver:
    """`run_iteration` takes 0, 1, 2, … and updates `estimate`, which is in the user's units.

    `scored_estimate` is `estimate` less the displacement of a drifting optimum.
    """

    def __init__(self, assignment: Assignment, scheme: Scheme, transport: Transport | None) -> None:
        self.assignment, self.scheme, rows = assignment, scheme, assignment.rows
        self.context = ChannelContext(assignment, transport, scheme.quantizer, scheme.code, scheme.outages)
        self.engine = ExchangeEngine(self.context)
        self.costs = scheme.problem.build_costs(assignment.task, rows)
        self.costs.write_initial_point(self.engine.estimate)
        self.engine.has_common_start = self.costs.has_common_start
        self._reducer, self._conditioner = TreeReducer(self.context), None
        if isinstance(scheme.algorithm, Gossip):
            self._conditioner = Conditioner(
                assignment, scheme.problem, scheme.algorithm, self.costs, self.engine
            )
        self.estimate = self.scored_estimate = (self._conditioner or self.engine).estimate
        self.has_coordinates = self.estimate is not self.engine.estimate  # from a preconditioner
        self.setup_traffic = self._reducer.traffic  # until the recorder drains it
        self.record_draw: Callable[[Floats], None] = lambda draw: None
        self._checksums = rows.expand_to_rows(scheme.problem.compute_private_checksums(assignment.task))
        register = self.context.states.register_array
        self._stored_checksums = register("files", rows.with_dims(1), self._checksums.copy())
        if isinstance(self.costs, CustomCosts):
            register("witness", self.costs.gradient_snapshot.rows, self.costs.gradient_snapshot.values)
        try:
            self.run_iteration = self._bind_sampler() if scheme.algorithm.samples else self._bind_learner()
        except EquationError as error:
            kinds = f"{scheme.algorithm.kind} with {scheme.optimizer.kind}"
            raise InputError(f"cannot compile the equations of {kinds}: {error}") from None
        self._buffers = BufferExchange(self.context, self.costs) if assignment.task.buffer_dim else None
        if self._buffers:
            local_steps = cast(Gossip, scheme.algorithm).local_steps
            self.run_iteration = self._buffers.wrap_iteration(self.run_iteration, local_steps)

    def run_setup(self, is_resume: bool) -> None:
        """Collective. A resume repeats the set-up to restore its result, and does not count it again."""
        if self._conditioner:
            with np.errstate(all="ignore"):  # overflow is reported by the loop
                self._conditioner.run_setup(self._reducer)
        if self._buffers:  # only now, so that the set-up of a resume sees the initial buffers too
            self.costs.buffers = self._buffers.values
        if is_resume:
            self.setup_traffic.clear()
        self.context.payload_bytes += sum(byte_count for _, byte_count in self.setup_traffic.values())

    def bind_input(self) -> Callable[[int], None]:
        """Return a function of the iteration that writes `compute_update`'s input to `engine.scratch`."""
        return cast(Conditioner, self._conditioner).bind_gradient(self.engine.scratch)

    def compute_update(self, agent: Agent, algorithm: Gossip, gradient: Vector) -> Vector:
        """The equations of the local step ψ − w."""
        step, schedule = -algorithm.step * algorithm.step_multiplier, self.scheme.schedule
        gradient = algorithm.transform_gradient(agent, gradient)
        agent.name_prefix = "optimizer "
        direction = self.scheme.optimizer.compute_direction(agent, gradient)
        agent.name_prefix = ""
        if not isinstance(direction, Vector):
            raise EquationError("transform_gradient and compute_direction must return a vector")
        if schedule is None:
            return step * direction
        return agent.declare_coefficient(lambda index: step * schedule.compute_factor(index)) * direction

    def check_costs_unchanged(self) -> None:
        """Compare each agent's private files, or the user's gradient, with the restored checkpoint's."""
        if isinstance(self.costs, CustomCosts):
            subject, row = "gradient", self.costs.find_changed_row()
        else:
            changed_rows = np.flatnonzero(self._checksums != self._stored_checksums).tolist()
            subject, row = "data", min(changed_rows, default=None)
        if row is not None:
            label = self.assignment.labels[self.context.rows.get_agent(row)]
            raise InputError(
                f"cannot resume: agent {label}'s {subject} has changed; undo that, or choose another --out"
            )

    def _bind_learner(self) -> Callable[[int], None]:
        algorithm, run_iteration = cast(Gossip, self.scheme.algorithm), self._bind_recursion()
        before_steps: list[Callable[[int], None]] = []
        after_steps: list[Callable[[int], object]] = []
        if update_estimate := cast(Conditioner, self._conditioner).update_estimate:
            after_steps.append(lambda iteration: update_estimate())
        elif algorithm.common_state:
            self.estimate = self.scored_estimate = self.engine.get_state(algorithm.common_state)
        if algorithm.output_averaging:
            average = OutputAverage(
                self.context, self.estimate, algorithm.output_averaging, algorithm.local_steps
            )
            self.estimate = self.scored_estimate = average.values
            after_steps.append(average.add_iterate)
        if drift := self.costs.drift:
            self.context.states.register_array("drift", self.context.rows, drift.displacement)
            self.scored_estimate = self.context.rows.allocate_zeros()
            before_steps.append(drift.take_step)
            after_steps.append(lambda _: np.subtract(self.estimate, drift.displacement, self.scored_estimate))
        if not after_steps:
            return run_iteration
        steps = [*before_steps, run_iteration, *after_steps]

        def run_steps(iteration: int) -> None:
            for step in steps:
                step(iteration)

        return run_steps

    def _bind_recursion(self) -> Callable[[int], None]:
        engine, algorithm = self.engine, cast(Gossip, self.scheme.algorithm)
        local_steps, write_input = algorithm.local_steps, self.bind_input()
        start_round: Callable[[int], None] = engine.start_round
        finish_round = engine.finish_round

        def trace_local_step(agent: Agent) -> None:
            update = self.compute_update(agent, algorithm, agent.wrap_array(engine.scratch))
            algorithm.apply_update(agent, update)

        is_fused = local_steps == 1 and not algorithm.delay_rounds  # the local step then needs no pass
        if is_fused:
            engine.compile_round(trace_local_step, algorithm.run_round)
        else:
            take_local_step = engine.compile_local_step(trace_local_step)
            if algorithm.delay_rounds:
                start_round = engine.compile_delayed_round(algorithm.run_round, algorithm.delay_rounds)
            else:
                engine.compile_round(algorithm.run_round)

        def run_iteration(iteration: int) -> None:
            write_input(iteration)
            if not is_fused:
                take_local_step(iteration)
                if (iteration + 1) % local_steps:
                    return
            start_round(iteration // local_steps)
            finish_round()  # a delayed round is in a lane, so it stays in flight

        return run_iteration

    def _bind_sampler(self) -> Callable[[int], None]:
        from qnet.algorithms.sampling.base import Sampler
        from qnet.algorithms.sampling.gradients import Potential

        potential = Potential(self.context, self.scheme.problem, self.costs, self.engine.estimate)
        return cast(Sampler, self.scheme.algorithm).bind_iteration(potential, lambda x: self.record_draw(x))
