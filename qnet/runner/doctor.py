"""Reports each rank's software, and tests that the ranks can reach one another."""

import multiprocessing
import os
import platform
import re
import signal
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qnet.comm.environment import is_printing_rank
from qnet.comm.failures import abort_on_failure
from qnet.comm.startup import join_world
from qnet.comm.world import World
from qnet.core.errors import InputError, RunError, format_list
from qnet.core.jit import JIT_ENABLED
from qnet.core.kernel_cache import create_kernel_cache

if TYPE_CHECKING:
    from qnet.comm.transport import Transport

_PROBE_BYTES = 2**17  # past MPI's eager limits and a jumbo frame, where some faults only begin
_ALL_PAIRS_UP_TO = 256  # ranks
_LAUNCHERS = {  # the first that is set tells; under Slurm, mpiexec's ranks have both its own and srun's
    "OMPI_COMM_WORLD_SIZE": "Open MPI's mpiexec",
    "MPI_LOCALNRANKS": "MPICH's mpiexec",
    "SLURM_STEP_NUM_TASKS": "srun",
}
_REMEDY = (
    "check that every host is up and that no firewall stands between them, name the network to use "
    "(Open MPI: --mca btl_tcp_if_include SUBNET; MPICH: -iface NAME), or raise --timeout"
)


def diagnose_ranks(timeout: float) -> dict[str, str]:
    """Run on every rank. Returns the findings by topic, or ends the job with a remedy."""
    with _enforce_timeout(timeout) as set_awaited:
        world = join_world()
        if world.size == 1:
            raise InputError("the launcher started one rank, which has no one to reach; start at least 2")
        with abort_on_failure(world):
            set_awaited("the other ranks")
            hosts = world.allgather_values(socket.gethostname())
            transport = world.open_transport(survive=False)
            assert transport is not None
            pairs = _probe_peers(world, transport, hosts, set_awaited)
            set_awaited("the other ranks")
            descriptions = world.allgather_values(_describe_rank(world, transport))
            transport.close()
    findings = {key: _group_by_host(hosts, [x[key] for x in descriptions]) for key in descriptions[0]}
    counts = (f"{host} ({hosts.count(host)})" for host in dict.fromkeys(hosts))
    return findings | {
        "Hosts": f"{world.size} ranks on {format_list(counts)}",
        "Reach": f"ok: {_PROBE_BYTES // 1024} KiB arrived intact on {pairs} of "
        f"{world.size * (world.size - 1)} directed pairs of ranks",
    }


@contextmanager
def _enforce_timeout(seconds: float) -> Iterator[Callable[[str], None]]:
    """Terminate this process after `seconds`. The yielded function sets what the message says it awaits.

    That takes another process: MPI may block indefinitely, and while it starts no Python thread runs.
    """
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def watch_deadline() -> None:
        writer.close()
        awaited, end = "MPI to start", time.monotonic() + seconds
        with suppress(EOFError):  # the rank is done, or dead
            while reader.poll(max(0.0, end - time.monotonic())):
                awaited = reader.recv_bytes().decode()
            # The launcher ends all ranks when one dies, so those with nothing to add let rank 0 print first.
            while not (is_printing_rank() or awaited.startswith("rank")) and reader.poll(4):
                awaited = reader.recv_bytes().decode()
            who = f"a rank on {socket.gethostname()}"
            sys.stderr.write(f"qnet: after {seconds:g} s {who} still waits for {awaited}; {_REMEDY}\n")
            time.sleep(1)
            os.kill(rank_process, signal.SIGTERM)

    rank_process, watcher = os.getpid(), context.Process(target=watch_deadline)
    watcher.start()
    try:
        yield lambda awaited: writer.send_bytes(awaited.encode())
    finally:
        watcher.kill()


def _probe_peers(
    world: World, transport: Transport, hosts: list[str], set_awaited: Callable[[str], None]
) -> int:
    """Pass a message round the ranks at each distance. Returns how many directed pairs that covers."""
    rank, size = world.rank, world.size
    distances = [d for d in range(1, size) if size <= _ALL_PAIRS_UP_TO or d.bit_count() == 1]
    probe, buffer = memoryview(_build_probe(rank)), bytearray(_PROBE_BYTES)
    for distance in distances:
        source, target = (rank - distance) % size, (rank + distance) % size
        requests = [
            (transport.start_receive(memoryview(buffer), source, 0), source),
            (transport.start_send(probe, target, 0), target),
        ]
        for request, peer in requests:
            set_awaited(f"rank {peer} on {hosts[peer]}")
            transport.wait_for_request(request, peer)
        if buffer != _build_probe(source):
            raise RunError(
                f"a message from {hosts[source]} reached {hosts[rank]} damaged; tell the administrators"
            )
    return size * len(distances)


def _build_probe(rank: int) -> bytes:
    return np.random.default_rng(rank).bytes(_PROBE_BYTES)


def _describe_rank(world: World, transport: Transport) -> dict[str, str]:
    launcher = next((name for variable, name in _LAUNCHERS.items() if variable in os.environ), "unknown")
    return {
        "Python": f"{platform.python_version()} at {sys.executable}",
        "Packages": ", ".join(f"{name} {version(name)}" for name in ("qnet-mpi", "numpy", "numba", "mpi4py")),
        "MPI library": f"{world.get_library_name()}{_find_library_path()}",
        "Launcher": f"{launcher}; it matches the library",  # or `join_world` would have refused
        "Threads": "MPI_THREAD_MULTIPLE"
        if transport.is_thread_safe
        else "below MPI_THREAD_MULTIPLE; keep run.timeout above the longest iteration",
        "ULFM": _describe_ulfm(world),
        "Numba cache": _describe_kernel_cache(),
    }


def _find_library_path() -> str:
    maps = Path("/proc/self/maps")
    found = maps.exists() and re.search(r"/.*/libmpi(ch)?(_\w+)?\.so.*", maps.read_text())
    return f" at {found[0]}" if found else ""


def _describe_ulfm(world: World) -> str:
    try:
        transport = world.open_transport(survive=True)
    except InputError as error:
        return f"off; {error}"
    assert transport is not None
    transport.close()
    return "on"


def _describe_kernel_cache() -> str:
    if not JIT_ENABLED:
        return "unused, since NUMBA_DISABLE_JIT is set; runs will be very slow"
    directory = create_kernel_cache(_build_probe).cache_path  # the same as for this package's kernels
    if directory is None:
        return "no writable directory, so every run compiles; set NUMBA_CACHE_DIR"
    is_warm = any(Path(directory).glob("*.nbc"))
    return f"{'warm' if is_warm else 'cold, so the first run compiles'}, in {directory}"


def _group_by_host(hosts: list[str], values: list[str]) -> str:
    """The value that all ranks have, or else a line for each value with its hosts."""
    value_hosts: dict[str, list[str]] = defaultdict(list)
    for host, value in dict.fromkeys(zip(hosts, values, strict=True)):
        value_hosts[value].append(host)
    if len(value_hosts) == 1:
        return values[0]
    return "\n".join(["DIFFERS", *(f"{format_list(names)}: {value}" for value, names in value_hosts.items())])
