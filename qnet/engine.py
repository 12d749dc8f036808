"""The exchange engine: takes a vector after a local step, and combines it with the neighbours' vectors.

The YAML runner, `Peer` and `DecentralizedOptimizer` drive it, with `start_round` and `finish_round`.
"""

from collections.abc import Callable, Sequence

from qnet.algorithms.agent import Agent
from qnet.algorithms.compiler import Program
from qnet.algorithms.mixing import Mixer
from qnet.comm.context import ChannelContext
from qnet.core.arrays import Array, Floats
from qnet.core.errors import EquationError
from qnet.core.jit import bind_kernel, kernel


class ExchangeEngine:
    """Runs an algorithm's rounds over the channels of `context`, which count the traffic for the ledger.

    Write the start point into `estimate` before compiling. Between rounds a driver may use `scratch`.
    """

    def __init__(self, context: ChannelContext, checkpoint_prefix: str = "") -> None:
        self.context, self._mixer, self._checkpoint_prefix = context, Mixer(context), checkpoint_prefix
        self.estimate = context.declare_state(f"{checkpoint_prefix}w")
        self.scratch = context.rows.allocate_zeros()
        self.has_common_start = True  # whether all agents of a repeat start at the same point
        self._arrays, self._assigned_arrays = {"w": self.estimate}, {id(self.estimate)}
        self._unfinished_steps: Sequence[Callable[[], None]] = ()
        self._lanes: list[ExchangeEngine] = []

    def compile_round(self, *equations: Callable[[Agent], None]) -> None:
        """Trace and compile the equations that `start_round` and `finish_round` run. Call this last."""
        self._round = self._compile_program(equations)
        for name in (name for name, array in self._arrays.items() if id(array) not in self._assigned_arrays):
            raise EquationError(f"the state '{name}' is never assigned; write x[:] = ..., not x = ...")

    def compile_local_step(self, equations: Callable[[Agent], None]) -> Callable[[int], None]:
        """Return a function of the iteration that runs `equations`, which share the round's states."""
        return self._compile_program([equations]).run_steps

    def compile_delayed_round(
        self, equations: Callable[[Agent], None], delay_rounds: int
    ) -> Callable[[int], None]:
        """Return a function that applies the round from `delay_rounds` ago, and starts the given one.

        Call this last, in place of `compile_round`. Each round in flight has a *lane*: an engine with its
        own channels and replicas, and with copies of the states that the local step uses. Their changes are
        added when the round is due, so finishing it earlier, for a checkpoint, changes no result.
        """
        self.context.has_delayed_rounds, lanes = True, []
        for index in range(delay_rounds):
            lane = ExchangeEngine(self.context, prefix := f"lane {index} ")
            lane.estimate[:], lane.has_common_start = self.estimate, self.has_common_start
            lane.compile_round(equations)
            merges = []
            for name in sorted(self._arrays.keys() & lane._arrays.keys()):
                initial = self.context.declare_state(f"{prefix}initial {name}")
                initial[:] = lane._arrays[name]
                merges.append(bind_kernel(_merge_change, self._arrays[name], lane._arrays[name], initial))
            lanes.append((lane, merges))
        self._lanes = [lane for lane, _ in lanes]

        def run_round(round_index: int) -> None:
            lane, merges = lanes[round_index % delay_rounds]
            lane.finish_round()
            for merge_change in merges:
                merge_change()
            lane.start_round(round_index // delay_rounds)

        return run_round

    def start_round(self, round_index: int) -> None:
        """Send the round's first message. Until `finish_round`, do not write to `estimate` or `scratch`."""
        program = self._round
        program.agent.index = round_index
        for step in program.start_steps:
            step()
        program.start_exchange(round_index)
        self._unfinished_steps = program.finish_steps

    def finish_round(self) -> None:
        """Wait for the neighbours' messages, and leave the combined vector in `estimate`. Idempotent."""
        steps, self._unfinished_steps = self._unfinished_steps, ()
        for step in steps:
            step()

    def finish_all_rounds(self) -> None:
        """Receive all messages in flight, those of delayed rounds included."""
        for engine in (self, *self._lanes):
            engine.finish_round()

    def get_state(self, name: str) -> Floats:
        """The array of a state that the equations declare."""
        return self._arrays[name]

    def save_state(self) -> dict[str, Array]:
        """Views of all states. A round in flight is finished first, so that they include its messages."""
        self.finish_all_rounds()
        return {"repeats": self.context.rows.repeats, **self.context.states.export_arrays()}

    def load_state(self, arrays: dict[str, Array]) -> None:
        """Restore the rows that this rank holds, from what any one rank saved."""
        self.context.states.import_arrays(arrays)

    def _compile_program(self, equations: Sequence[Callable[[Agent], None]]) -> Program:
        agent = Agent(self.context, self._arrays, self.has_common_start, self._checkpoint_prefix)
        for trace_equations in equations:
            trace_equations(agent)
        self._assigned_arrays |= {id(s.target.array) for s in agent.statements if s.target is not s.value}
        self._assigned_arrays |= {id(state.array) for state in agent.call_outputs}
        return Program(agent, self._mixer, self.scratch)


@kernel
def _merge_change(state: Floats, copy: Floats, initial: Floats) -> None:
    """Add the change of `copy` since `initial` to `state`, and reset both to the result."""
    for j in range(len(state)):
        state[j] = copy[j] = initial[j] = state[j] + (copy[j] - initial[j])
