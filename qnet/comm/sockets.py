"""Reads Linux's counters for this process's own TCP sockets, which needs no privileges."""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

type Address = tuple[str, int]  # an IP address and a port

# These fields of `struct tcp_info` (Linux 4.19): state, options, snd_mss, bytes_received, segs_out,
# notsent_bytes and bytes_sent.
_TCP_INFO = struct.Struct("=B4xB10xI108xQI4xI52xQ")
_LISTEN_STATE, _TIMESTAMPS_OPTION = 10, 1
_ETHERNET_BYTES, _IPV4_BYTES, _IPV6_BYTES, _TCP_BYTES, _TIMESTAMP_BYTES = 14, 20, 40, 20, 12
_DESCRIPTORS = "/proc/self/fd"


class TcpSocket(NamedTuple):
    """Counts since the socket was opened. The sent ones include what the kernel has queued to send."""

    local: Address
    remote: Address | None  # None if the socket listens
    received_bytes: int
    sent_bytes: int  # with retransmissions
    frame_count: int  # modulo 2³², with acknowledgements; a packet that the NIC segments counts as its frames
    header_bytes: int  # of each frame


def has_tcp_counters() -> bool:
    if sys.platform != "linux" or not os.path.isdir(_DESCRIPTORS):
        return False
    with suppress(OSError), socket.socket() as unconnected:
        return len(_get_tcp_info(unconnected)) == _TCP_INFO.size
    return False


def list_tcp_sockets() -> Iterator[TcpSocket]:
    """The listening and the connected ones."""
    for descriptor in os.listdir(_DESCRIPTORS) if has_tcp_counters() else ():
        with suppress(OSError):  # not a TCP socket, not connected, or closed meanwhile
            # With SOCK_NONBLOCK, Python leaves the descriptor's mode as it is, despite a default timeout.
            borrowed = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=int(descriptor))
            try:
                counters = _read_counters(borrowed)
            finally:
                borrowed.detach()
            yield counters


def list_listening_ports() -> set[int]:
    return {tcp.local[1] for tcp in list_tcp_sockets() if tcp.remote is None}


def _get_tcp_info(tcp: socket.socket) -> bytes:
    return tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)


def _read_counters(tcp: socket.socket) -> TcpSocket:
    state, options, segment_bytes, received, frame_count, queued, sent = _TCP_INFO.unpack(_get_tcp_info(tcp))
    local = _normalize_address(*tcp.getsockname())
    remote = None if state == _LISTEN_STATE else _normalize_address(*tcp.getpeername())
    header_bytes = _ETHERNET_BYTES + (_IPV6_BYTES if ":" in local[0] else _IPV4_BYTES) + _TCP_BYTES
    header_bytes += _TIMESTAMP_BYTES * bool(options & _TIMESTAMPS_OPTION)
    frame_count += -(-queued // max(segment_bytes, 1))
    return TcpSocket(local, remote, received, sent + queued, frame_count, header_bytes)


def _normalize_address(host: str, port: int, *ipv6_fields: int) -> Address:
    """An IPv6 socket reports an IPv4 connection with a mapped address."""
    return host.removeprefix("::ffff:") if "." in host else host, port
