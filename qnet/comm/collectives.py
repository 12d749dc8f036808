"""The MPI implementation of `World`. Its collectives run before and after the loop, never inside it."""

import os
import time
from typing import Any

import numpy as np

from qnet.comm.transport import MPI, Transport, get_library_name, listening_ports
from qnet.comm.world import SETUP_TIMEOUT, World
from qnet.core.arrays import Array, compute_offsets
from qnet.core.errors import RunError
from qnet.core.packing import pack_value, split_bytes, unpack_value

_BLOCK = 256  # collectives count in blocks, since MPI's counts of bytes end at 2 GiB


class MpiWorld(World):
    def __init__(self, comm: MPI.Intracomm = MPI.COMM_WORLD) -> None:
        self._comm, self.rank, self.size = comm, comm.rank, comm.size
        self._block = MPI.BYTE.Create_contiguous(_BLOCK).Commit()

    def get_library_name(self) -> str:
        return get_library_name()

    def broadcast_value(self, value: Any, root: int = 0) -> Any:
        large_arrays: list[Array] = []
        data = self._encode_blocks(value, large_arrays) if self.rank == root else bytearray()
        blocks = np.array([len(data) // _BLOCK])
        self._comm.Bcast(blocks, root)
        data = data or bytearray(blocks[0] * _BLOCK)
        self._comm.Bcast([data, self._block], root)
        if self.rank != root:
            value = self._decode_blocks(memoryview(data), large_arrays)
        for chunk in _list_chunks(large_arrays):
            self._comm.Bcast(chunk, root)
        return value

    def scatter_values(self, values: list[Any] | None, root: int = 0) -> Any:
        """Large arrays go directly from the root's memory to their rank's, so neither holds a copy."""
        outgoing: list[list[Array]] = [[] for _ in values or ()]
        parts = [
            self._encode_blocks(None if rank == root else value, outgoing[rank])
            for rank, value in enumerate(values or ())
        ]
        counts, count = np.array([len(part) // _BLOCK for part in parts], np.int64), np.zeros(1, np.int64)
        self._comm.Scatter(counts if parts else None, count, root)
        data = bytearray(count[0] * _BLOCK)
        source = [b"".join(parts), counts, self._block] if parts else None
        self._comm.Scatterv(source, [data, self._block], root)
        incoming: list[Array] = []
        value = self._decode_blocks(memoryview(data), incoming)
        self._scatter_chunks(list(map(_list_chunks, outgoing)), _list_chunks(incoming), root)
        return values[root] if values and self.rank == root else value

    def _scatter_chunks(
        self, outgoing: list[list[memoryview]], incoming: list[memoryview], root: int
    ) -> None:
        """One collective for each chunk: MPI's monitoring would count a point-to-point message as traffic."""
        for rank, chunk_count in enumerate(self.broadcast_value(list(map(len, outgoing)), root)):
            for index in range(chunk_count):
                source, counts = None, np.zeros(self.size, np.int64)
                if self.rank == root:
                    counts[rank] = len(outgoing[rank][index])
                    source = [outgoing[rank][index], counts, 0 * counts, MPI.BYTE]
                self._comm.Scatterv(source, incoming[index] if self.rank == rank else bytearray(), root)

    def allgather_values(self, value: Any, timeout: float = SETUP_TIMEOUT) -> list[Any]:
        encoded, counts = self._encode_blocks(value), np.zeros(self.size, np.int64)
        # Sleep instead of spinning: the ranks that are still planning or compiling need the cores.
        size, start_time = np.array([len(encoded) // _BLOCK]), time.monotonic()
        request = self._comm.Iallgather(size, counts)
        while not request.Test():
            elapsed = time.monotonic() - start_time
            if elapsed > timeout:
                raise RunError(f"some ranks were still not ready after {timeout:g} s; check their hosts")
            time.sleep(min(0.02, elapsed / 20))
        data = memoryview(bytearray(counts.sum() * _BLOCK))
        self._comm.Allgatherv([encoded, size[0], self._block], [data, counts, self._block])
        return [self._decode_blocks(data[start * _BLOCK :]) for start in compute_offsets(counts)[:-1]]

    def split_ranks(self, group: int) -> World:
        comm = MPI.Intracomm(self._comm.Split(group, self.rank))
        return MpiWorld(comm) if comm.size > 1 else World()

    def get_listening_ports(self) -> set[int]:
        return listening_ports

    def probe_peers(self, peers: list[int], byte_count: int) -> None:
        """A collective, which MPI's monitoring keeps apart. The non-blocking one skips the empty parts."""
        counts = byte_count * np.bincount(np.array(peers, int), minlength=self.size)
        sent, received = np.zeros((2, counts.sum()), np.uint8)
        self._comm.Ialltoallv([sent, counts, MPI.BYTE], [received, counts, MPI.BYTE]).Wait()
        self.allgather_values(None)  # every connection is now open at both ends

    def open_transport(self, survive: bool) -> Transport:
        return Transport(self._comm, survive)

    def abort_ranks(self, status: int) -> None:
        self._comm.Abort(status)
        os._exit(status)  # MPICH's Abort may return before its launcher has ended this rank

    @staticmethod
    def _encode_blocks(value: Any, large_arrays: list[Array] | None = None) -> bytearray:
        body = pack_value(value, large_arrays)
        return bytearray().join([len(body).to_bytes(8, "little"), body, bytes(-(len(body) + 8) % _BLOCK)])

    @staticmethod
    def _decode_blocks(data: memoryview, large_arrays: list[Array] | None = None) -> Any:
        return unpack_value(data[8 : 8 + int.from_bytes(data[:8], "little")], large_arrays)


def _list_chunks(arrays: list[Array]) -> list[memoryview]:
    return [chunk for array in arrays for chunk in split_bytes(array)]
