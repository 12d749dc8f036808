"""Measures the Ethernet bytes that a rank sends on MPI's TCP connections, from the kernel's counters.

A connection is MPI's if one of its ends is a port on which MPI listens. That excludes the launcher's
connections and the user's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from qnet.comm.sockets import Address, TcpSocket, has_tcp_counters, list_tcp_sockets
from qnet.comm.world import World

type Ends = tuple[Address, Address]  # local, remote

UNKNOWN_PEER = -1  # for a connection that opened in the loop, if its address fits several ranks
_PROBE_BYTES = 4096  # more than MPI sends over TCP to set up another transport
_NO_TCP = "the ranks exchange through shared memory, InfiniBand or another transport that is not TCP"


class WireMeter:
    """Creating one is collective. `peers` are the ranks that this one exchanges messages with."""

    def __init__(self, world: World, peers: list[int]) -> None:
        self._peers, self._tcp_peers, self._own_ports = peers, list[int](), world.get_listening_ports()
        self._connection_peers: dict[Ends, int | None] = {}  # None for a connection that is not the run's
        self._port_ranks: dict[int, set[int]] = defaultdict(set)
        self._host_ranks: dict[str, set[int]] = defaultdict(set)
        self._readings: dict[Ends, TcpSocket] = {}
        self._byte_counts: Counter[int] = Counter()
        self._null_reason = self._identify_connections(world)

    def describe_coverage(self) -> dict[str, Any]:
        """The fields of a ledger's header."""
        return {"peers": self._peers, "tcp_peers": self._tcp_peers, "wire_null_reason": self._null_reason}

    def reset_counts(self) -> None:
        self.read_totals()
        self._byte_counts.clear()

    def read_totals(self) -> dict[str, Any]:
        """The ledger's totals since `reset_counts`. A connection that has closed keeps its last reading."""
        if self._null_reason:
            return {"measured_wire_bytes": None, "measured_wire_bytes_by_peer": []}
        for ends, tcp in self._list_connections():
            if ends not in self._connection_peers:
                self._connection_peers[ends] = self._infer_peer(*ends)
            if (peer := self._connection_peers[ends]) is not None:
                previous = self._readings.get(ends, tcp._replace(sent_bytes=0, frame_count=0))
                self._byte_counts[peer] += count_wire_bytes(previous, tcp)
                self._readings[ends] = tcp
        by_peer = sorted(item for item in self._byte_counts.items() if item[1])
        return {"measured_wire_bytes": self._byte_counts.total(), "measured_wire_bytes_by_peer": by_peer}

    def _identify_connections(self, world: World) -> str | None:
        """Find the rank at the other end of each connection. Returns why nothing is measured, or None."""
        if world.size == 1:
            return "the run was in one process"
        ports = world.allgather_values(sorted(self._own_ports) if has_tcp_counters() else None)
        if None in ports:
            return "the kernel's TCP counters need Linux 4.19 or later"
        if not any(ports):
            return _NO_TCP
        for rank, port in ((rank, port) for rank, listed in enumerate(ports) for port in listed):
            self._port_ranks[port].add(rank)
        world.probe_peers(self._peers, _PROBE_BYTES)  # MPI connects lazily
        connections = dict(self._list_connections())
        for rank, listed in enumerate(world.allgather_values([[*a, *b] for a, b in connections])):
            for host, port, *remote in listed:
                self._host_ranks[host].add(rank)
                if (ends := (tuple(remote), (host, port))) in connections:
                    self._connection_peers[ends] = rank
        received: Counter[int | None] = Counter()
        for ends, tcp in connections.items():
            received[self._connection_peers.setdefault(ends, None)] += tcp.received_bytes
        self._tcp_peers = [peer for peer in self._peers if received[peer] >= _PROBE_BYTES]
        return None if any(world.allgather_values(bool(self._tcp_peers))) else _NO_TCP

    def _list_connections(self) -> Iterator[tuple[Ends, TcpSocket]]:
        for tcp in list_tcp_sockets():
            if tcp.remote and (tcp.local[1] in self._own_ports or tcp.remote[1] in self._port_ranks):
                yield (tcp.local, tcp.remote), tcp

    def _infer_peer(self, local: Address, remote: Address) -> int | None:
        """For a connection that opened after `_identify_connections`."""
        ranks = self._host_ranks.get(remote[0], set())
        if local[1] not in self._own_ports:
            ranks = ranks & self._port_ranks[remote[1]]
            if not ranks and remote[0] in self._host_ranks:
                return None
        return min(ranks) if len(ranks) == 1 else UNKNOWN_PEER


def count_wire_bytes(earlier: TcpSocket, later: TcpSocket) -> int:
    """The Ethernet bytes between two readings of a socket, which are fewer than 2³¹ frames apart."""
    frame_count = (later.frame_count - earlier.frame_count + 2**31) % 2**32 - 2**31
    return later.sent_bytes - earlier.sent_bytes + frame_count * later.header_bytes
