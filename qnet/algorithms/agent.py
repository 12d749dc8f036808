"""The interface in which algorithms and optimizers write their equations, as one agent sees them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from qnet.comm.channel import Channel
from qnet.comm.context import ChannelContext
from qnet.core.arrays import Floats
from qnet.core.errors import EquationError
from qnet.core.rows import Rows
from qnet.core.tracing import Tracer, Vector
from qnet.quantizers.none import Unquantized


class Agent(Tracer):
    """Equations are traced once, before the run, and then run compiled for all hosted agents and repeats.

    `arrays` maps names to states, and is shared by all traces of an engine. In a checkpoint, the
    names follow `checkpoint_prefix`.
    """

    def __init__(
        self,
        context: ChannelContext,
        arrays: dict[str, Floats],
        has_common_start: bool,
        checkpoint_prefix: str = "",
    ) -> None:
        super().__init__()
        self._checkpoint_prefix = checkpoint_prefix
        self.context, self._arrays, self._has_common_start = context, arrays, has_common_start
        self.channels: dict[Vector, Channel] = {}  # by message
        self.call_outputs: list[Vector] = []
        self.name_prefix = ""  # keeps an optimizer's states apart from the algorithm's
        self.w = self.wrap_array(arrays["w"])

    def declare_state(self, name: str, start: Vector | float = 0.0, is_scalar: bool = False) -> Vector:
        rows = self.context.rows.with_dims(1) if is_scalar else self.context.rows
        return self.wrap_array(self._get_array(self.name_prefix + name, rows, start), is_scalar)

    def declare_replica(self, name: str, start: Vector | float = 0.0) -> Vector:
        """A checkpointed vector of which every neighbour keeps an equal copy. Only a message may change it.

        Where agents start at different points, which their neighbours cannot know, `start=w` means 0.
        """
        start = 0.0 if start is self.w and not self._has_common_start else start
        return self.wrap_array(self._get_array(name, self.context.replica_rows, start), is_replica=True)

    def send(self, x: Vector, is_exact: bool = False) -> Vector:
        """Send Q(x), or x if `is_exact`, to all neighbours, and return it. Update replicas directly after."""
        message = self._record_stored("send", x)
        message.is_stored = message.is_replica = True
        self.write_count += 1
        quantizer, dim = Unquantized() if is_exact else None, 1 if x.is_scalar else None
        replays = self.context.outages is not None
        self.channels[message] = self.context.open_channel("neighbours", quantizer, dim, replays)
        return message

    def mix(self, x: Vector) -> Vector:
        """Σ_l A_kl x_l, where `x` is a replica, a message, or computed from those directly after `send`."""
        return self._record_stored("mix", x)

    def compute_rms(self, x: Vector) -> Vector:
        """The root mean square of the components of `x`."""
        result = self._record_stored("rms", x)
        result.is_stored = result.is_scalar = True
        return result

    def call_function(self, function: Callable[[int], None], outputs: Sequence[Vector]) -> None:
        """Call `function` of the round at this point. It may write to the arrays of the states `outputs`."""
        self.call_outputs += outputs
        call = self.record_operation("call")
        call.compute_value, call.use_count = function, 1
        self.write_count += 1

    @contextmanager
    def limit_rounds(self, round_count: int) -> Iterator[None]:
        """The statements inside the block run only in the first `round_count` rounds."""
        previous_limit, self.round_limit = self.round_limit, min(self.round_limit, round_count)
        self.write_count += 1
        yield
        self.round_limit = previous_limit

    def _get_array(self, name: str, rows: Rows, start: Vector | float) -> Floats:
        if isinstance(start, Vector) and (start is not self.w or rows.size < len(start.array)):
            raise EquationError(f"the start of '{name}' must be a number or, for a vector, agent.w")
        if name not in self._arrays:
            array = self._arrays[name] = self.context.declare_state(self._checkpoint_prefix + name, rows)
            if not isinstance(start, Vector):
                array += start
            elif len(array) == len(start.array):
                array[:] = start.array
            elif start.array.any():  # a replica with remote rows
                rows.view_3d(array)[:] = self.context.rows.view_3d(start.array)[0]
            if isinstance(start, Vector):
                self.context.start_states.append(array)
        if len(self._arrays[name]) != rows.size:
            raise EquationError(f"'{name}' is declared twice, as different kinds of state")
        return self._arrays[name]

    def _record_stored(self, operation: str, x: Vector) -> Vector:
        if not isinstance(x, Vector) or x.operation == "coefficient":
            raise EquationError(f"agent.{operation} takes a state or an expression of states")
        x.is_stored = True
        return self.record_operation(operation, x)
