"""`Peer`: drives the exchange engine from the caller's own training loop."""

import reprlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from qnet.comm.startup import join_world
from qnet.core.errors import InputError, format_list
from qnet.experiment.document import Source
from qnet.problems.external import External
from qnet.runner.session import ExternalDriver, Session


class Peer:
    """This rank's agents in a network, whose local steps the caller takes.

    `experiment` is a file or dict without a `problem`. Its `algorithm.step` should be the size of
    the caller's steps, since some defaults follow it. `start` is one agent's vector, a
    float32 or float64 array. Every rank creates a Peer, and calls `exchange` equally often.

    >>> network = {"graph": {"kind": "complete", "agents": 2}, "algorithm": "actc", "quantizer": "none"}
    >>> with Peer(network, start=np.zeros(1)) as peer:
    ...     peer.exchange(np.array([[1.0], [3.0]])).tolist()
    [[2.0], [2.0]]
    """

    def __init__(
        self, experiment: Source, start: Any, out: str | Path | None = None, *, overwrite: bool = False
    ) -> None:
        world = join_world()
        start = world.run_collectively(lambda: _view_floats(start, "start").ravel())
        self._session = session = Session(world, experiment, "Peer")
        if len(set(map(tuple, world.allgather_values([start.size, start.dtype.name])))) > 1:
            raise InputError("a Peer takes vectors of one length and type on all ranks")
        session.case.keys["problem"] = External(start=start)
        session.open_run(ExternalDriver, out, overwrite)
        self._engine, self._loop, self._is_closed = session.attempt.driver.engine, session.loop, False
        self.out: Path = session.output.target.path
        self.agents: list[int] = self._engine.context.rows.agents.tolist()
        """The indices of this rank's agents. With as many ranks as agents, that is just the rank."""

    @property
    def payload_bytes(self) -> int:
        """The bytes that this rank's agents have sent so far."""
        return int(self._engine.context.payload_bytes[0])

    def exchange(self, vector: Any) -> Any:
        """Replace `vector`, which has just taken a step, by its combination with the neighbours'.

        It is changed in place, and returned. With several agents on a rank it has a row for each.
        """
        values, engine = _view_floats(vector, "exchange"), self._engine
        if values.size != engine.estimate.size:
            raise InputError(
                f"exchange: got {values.size} values, where the agents {format_list(self.agents)} have "
                f"{engine.estimate.size}; give a row as long as `start` for each of peer.agents"
            )
        if not values.flags.writeable:
            raise InputError("exchange: the vector is read-only, but is changed in place; give a copy")
        engine.scratch.reshape(values.shape)[...] = values
        self._loop.advance_to(self._loop.iteration + 1)
        values[...] = engine.estimate.reshape(values.shape)
        return vector

    def close(self) -> None:
        """Finish the ledger. Leaving a `with` block does this."""
        if not self._is_closed:
            self._is_closed = True
            self._session.finish_run()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        if exception_info[0] is None:
            self.close()
        else:
            self._session.abort_run(*exception_info)


def _view_floats(vector: Any, name: str) -> np.ndarray:
    """A view of an array or of a CPU tensor, through which it can be changed."""
    with suppress(TypeError):  # a tensor on a GPU, or of a type that NumPy lacks
        values = np.asarray(vector.detach()) if hasattr(vector, "detach") else vector
        if isinstance(values, np.ndarray) and values.dtype in (np.float32, np.float64) and values.size:
            return np.asarray(values)
    raise InputError(
        f"{name}: got {reprlib.repr(vector)}; give a float32 or float64 array or CPU tensor, not empty"
    )
