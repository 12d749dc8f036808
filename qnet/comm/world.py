"""Collective operations of a job's ranks, for use outside the loop. `World` is the single-rank case."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from qnet.core.errors import InputError, RunError

if TYPE_CHECKING:
    from qnet.comm.transport import Transport

SETUP_TIMEOUT = 3600.0  # seconds for one step of the setup, such as planning


class World:
    """Only numbers, text, lists, dicts and arrays pass between ranks."""

    rank = 0
    size = 1

    def get_library_name(self) -> str | None:
        """The name and version of the MPI library."""
        return None

    def broadcast_value(self, value: Any, root: int = 0) -> Any:
        """The root's value."""
        return value

    def scatter_values(self, values: list[Any] | None, root: int = 0) -> Any:
        """This rank's item of the root's list."""
        assert values is not None
        return values[0]

    def allgather_values(self, value: Any, timeout: float = SETUP_TIMEOUT) -> list[Any]:
        """Each rank's value. Fails if some rank has not arrived after `timeout` seconds."""
        return [value]

    def find_first_ranks(self, key: list[Any]) -> list[int]:
        """For each rank, the first rank that passes an equal `key`."""
        first_ranks: dict[tuple[Any, ...], int] = {}
        return [first_ranks.setdefault(tuple(x), rank) for rank, x in enumerate(self.allgather_values(key))]

    def split_ranks(self, group: int) -> World:
        """The world of the ranks that pass the same `group`."""
        return self

    def get_listening_ports(self) -> set[int]:
        """The TCP ports on which this rank's MPI library accepts connections."""
        return set()

    def probe_peers(self, peers: list[int], byte_count: int) -> None:
        """Exchange `byte_count` zeros with each of `peers`, which must list this rank in turn."""

    def open_transport(self, survive: bool) -> Transport | None:
        """Point-to-point messages for one run."""
        return None

    def abort_ranks(self, status: int) -> None:
        """End every rank at once, if there are others."""

    def run_collectively[T](self, function: Callable[[], T], only: bool = True) -> T:
        """Call `function` on the ranks where `only` is true, and wait for all. If one fails, all raise."""
        result, failure = None, None
        try:
            result = function() if only else None
        except (InputError, RunError) as error:
            if self.size == 1:
                raise
            failure = [isinstance(error, InputError), str(error)]
        for is_input_error, message in filter(None, self.allgather_values(failure)):
            raise InputError(message) if is_input_error else SharedError(message)
        return result  # type: ignore[return-value]


class SharedError(RunError):
    """A failure that every rank raises, so that none needs to be aborted."""
