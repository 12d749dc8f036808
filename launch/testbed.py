#!/usr/bin/env python3
"""Emulates several hosts, or a one-node Slurm cluster, with Linux namespaces on this machine.

Requires root and the packages from launch/install-testbed.sh. The namespaces are anonymous and have no
external route. They exist only while a pipe from this process is open, so their processes, interfaces and
mounts are removed when this process exits, even on SIGKILL.
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

Command = Sequence[str | Path]

SUBNET = "10.77.0"
MAX_HOST_COUNT = 250
# By default Open MPI splits a long message into fragments that wait for one another, which leaves a link
# half idle. These MCA parameters are therefore raised to _MAX_FRAGMENT_BYTES.
TCP_FRAGMENT_PARAMETERS = ("btl_tcp_eager_limit", "btl_tcp_rndv_eager_limit", "btl_tcp_max_send_size")
_MAX_FRAGMENT_BYTES = 2_000_000
_MAX_GSO_BYTES = 65536  # the largest packet that the kernel forwards unsegmented, as it would to a NIC
_SETUP_TIMEOUT_SECONDS = 30

# Replaces ssh: `rsh [OPTION...] HOST COMMAND...` ignores the options and runs COMMAND in HOST's namespaces.
_REMOTE_SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
target=$(cat "/run/$1.pid") && shift
exec nsenter --target "$target" --net --uts --mount --wdns="$PWD" sh -c "$*"
"""

_SLURM_CONF = """ClusterName=testbed
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
AuthInfo=cred_expire=5
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
TmpFS=/run
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=node NodeAddr=127.0.0.1 CPUs={cpu_count}
PartitionName=main Nodes=node Default=YES
"""


class Sandbox:
    """Private PID, mount, UTS and network namespaces, with an empty /run and only a loopback interface.

    A context manager. Commands start in `directory`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin",
            "TMPDIR": "/run",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }

    def __enter__(self) -> Self:
        if os.geteuid():
            raise RuntimeError("creating the test bed's namespaces requires root")
        namespace_options = ["--net", "--uts", "--mount-proc", "--pid", "--fork"]
        # PID 1 of the sandbox. `cat` blocks until stdin closes; its exit kills all other processes.
        init_script = "mount -t tmpfs run /run; mount -t tmpfs shm /dev/shm; echo ready; cat; exit"
        self._init_process = subprocess.Popen(
            ["unshare", *namespace_options, "bash", "-ec", init_script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            if not (self._init_process.stdout and self._init_process.stdout.readline()):
                raise RuntimeError("unshare failed: this machine does not permit root to create namespaces")
            self.run_script("ip link set lo up")
            self._set_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._init_process.communicate()  # closes its stdin and waits for it to exit

    def build_entry_command(self, command: Command) -> list[str]:
        """Return the nsenter command that runs `command` in the sandbox. Start it with `environment`."""
        namespaces = f"/proc/{self._init_process.pid}/ns"
        options = [f"--net={namespaces}/net", f"--uts={namespaces}/uts", f"--mount={namespaces}/mnt"]
        options += [f"--pid={namespaces}/pid_for_children", f"--wdns={self.directory}"]
        return ["nsenter", *options, *map(str, command)]

    def run(self, command: Command, timeout: float = 200, **options: Any) -> subprocess.CompletedProcess:
        """Run `command` in the sandbox and capture its output. `options` are passed to subprocess.run."""
        options = {"input": "", "capture_output": True, "text": True, "env": self.environment, **options}
        return subprocess.run(self.build_entry_command(command), timeout=timeout, check=False, **options)

    def run_script(self, script: str, input: str = "") -> str:
        """Run a bash `script` in the sandbox and return its stdout. Raises RuntimeError if it fails."""
        process = self.run(["bash", "-ec", script], _SETUP_TIMEOUT_SECONDS, input=input)
        if process.returncode:
            raise RuntimeError(
                f"a test bed script failed (was install-testbed.sh run?): {process.stderr.strip()}"
            )
        return process.stdout

    def _write_hosts_file(self, addresses: dict[str, str]) -> None:
        lines = [f"{address} {name}\n" for name, address in ({"localhost": "127.0.0.1"} | addresses).items()]
        self.run_script("cat >/run/hosts; mount --bind /run/hosts /etc/hosts", "".join(lines))

    def _set_up(self) -> None:
        raise NotImplementedError


class Hosts(Sandbox):
    """Hosts named host0, host1, … on one bridge, each with an egress limit of `mbit` Mbit/s (None: no limit).

    With `private`, each host has `directory`/HOST mounted over `directory`, so they share no files there.
    With `offload=False` the kernel segments packets into 1,500-byte frames. That is slower, but the
    interface counters then match those of a physical link.
    """

    def __init__(
        self,
        host_count: int,
        directory: Path,
        mbit: float | None = None,
        private: bool = False,
        offload: bool = True,
    ) -> None:
        if not 1 <= host_count <= MAX_HOST_COUNT or (mbit is not None and not mbit > 0):
            raise ValueError(
                f"expected 1 to {MAX_HOST_COUNT} hosts and a rate above 0, got {host_count=}, {mbit=}"
            )
        super().__init__(directory)
        self.names = [f"host{index}" for index in range(host_count)]
        self._mbit, self._private, self._offload = mbit, private, offload

    def build_host_command(self, host: str, command: Command) -> list[str]:
        """Return a command for `run` that executes `command` on `host`."""
        return ["/run/rsh", host, shlex.join(map(str, command))]

    def build_mpiexec_command(self, command: Command, rank_count: int | None = None) -> list[str]:
        """Return a command for `run` that maps ranks to hosts round-robin, by default one per host."""
        mca_parameters = {"plm_rsh_agent": "/run/rsh", "pml": "ob1", "btl": "self,tcp"}
        mca_parameters |= {"btl_tcp_if_include": f"{SUBNET}.0/24", "mpi_yield_when_idle": "1"}
        mca_parameters |= dict.fromkeys(TCP_FRAGMENT_PARAMETERS, str(_MAX_FRAGMENT_BYTES))
        options = [argument for name, value in mca_parameters.items() for argument in ("--mca", name, value)]
        options += ["--hostfile", "/run/hostfile", "--map-by", "node:OVERSUBSCRIBE", "--bind-to", "none"]
        options += ["-n", str(rank_count or len(self.names))]
        return self.build_host_command("host0", ["mpiexec", *options, *command])

    def build_mpich_command(self, command: Command, prefix: Path) -> list[str]:
        """Like `build_mpiexec_command`, with one rank per host, for the MPICH installed under `prefix`."""
        options: list[str | Path] = ["-launcher", "ssh", "-launcher-exec", "/run/rsh", "-iface", "eth0"]
        options += ["-genv", "UCX_TLS", "tcp,self"]  # otherwise UCX finds shared memory between the hosts
        options += ["-genv", "MPI4PY_LIBMPI", prefix / "lib/libmpi.so.12", "-hosts", ",".join(self.names)]
        return self.build_host_command("host0", [prefix / "bin/mpiexec", *options, *command])

    def set_rate_limit(self, mbit: float | None) -> None:
        """Limit every host's egress rate to `mbit` Mbit/s, or remove the limit if it is None."""
        # The burst is 1 ms of traffic: with a larger one, entire messages would bypass the limit.
        # tbf segments any packet above the burst, too slowly to saturate a link, so gso_max_size is lower.
        burst_bytes = max(4800, round(125 * mbit)) if mbit else 3 * _MAX_GSO_BYTES
        qdisc = f"tbf rate {mbit:f}mbit burst {burst_bytes} latency 400ms" if mbit else "noqueue"
        for host in self.names:
            self.run_script(f"""
                /run/rsh {host} ip link set eth0 gso_max_size {min(burst_bytes // 3, _MAX_GSO_BYTES)}
                /run/rsh {host} tc qdisc replace dev eth0 root {qdisc}
            """)

    def count_sent_bytes(self) -> int:
        """Return the sum of the transmit byte counters of all hosts' interfaces."""
        return sum(
            int(self.run_script(f"/run/rsh {host} cat /proc/net/dev").partition("eth0:")[2].split()[8])
            for host in self.names
        )

    def _set_up(self) -> None:
        addresses = {host: f"{SUBNET}.{index + 1}" for index, host in enumerate(self.names)}
        self._write_hosts_file(addresses)
        self.run_script("cat >/run/rsh; chmod +x /run/rsh", _REMOTE_SHELL)
        self.run_script("cat >/run/hostfile", "".join(f"{host} slots=1\n" for host in self.names))
        self.run_script("ip link add switch type bridge; ip link set switch up")
        for host, address in addresses.items():
            self._add_host(host, address)
        self.set_rate_limit(self._mbit)

    def _add_host(self, host: str, address: str) -> None:
        gso_option = "" if self._offload else "gso_max_segs 1"
        # CUBIC is Linux's default; a machine set to BBR would leave the links partly idle.
        self.run_script(f"""
            read -r pid < <(unshare --net --uts --mount sh -c 'echo $$; exec sleep infinity' 2>/dev/null)
            echo "$pid" >/run/{host}.pid
            ip link add {host} type veth peer name eth0 {gso_option} netns "$pid"
            ip link set {host} master switch up
            /run/rsh {host} hostname {host}
            /run/rsh {host} ip address add {address}/24 dev eth0
            /run/rsh {host} ip link set lo up
            /run/rsh {host} ip link set eth0 addrgenmode none up
            /run/rsh {host} ip route replace {SUBNET}.0/24 dev eth0 congctl cubic
        """)
        if self._private:
            (self.directory / host).mkdir(exist_ok=True)
            mount_command: Command = ["mount", "--bind", self.directory / host, self.directory]
            self.run_script(shlex.join(self.build_host_command(host, mount_command)))


class Slurm(Sandbox):
    """A one-node Slurm cluster whose configuration, munge key and state are in the sandbox's /run."""

    def __init__(self, directory: Path, cpu_count: int = 16) -> None:
        super().__init__(directory)
        self._cpu_count = cpu_count
        self.environment = {
            name: value for name, value in self.environment.items() if not name.startswith("SLURM")
        } | {"SLURM_CONF": "/run/slurm.conf"}

    def _set_up(self) -> None:
        self._write_hosts_file({"node": "127.0.0.1"})
        self.run_script("cat >/run/slurm.conf", _SLURM_CONF.format(cpu_count=self._cpu_count))
        self.run_script("""
            hostname node
            ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, the resolver assumes there is no IPv4
            mkdir /run/munge /run/slurm
            echo CgroupPlugin=cgroup/v1 >/run/cgroup.conf
            cd /run/munge
            mungekey --keyfile key
            munged --force --key-file "$PWD/key" --log-file "$PWD/log" --seed-file "$PWD/seed"
            slurmctld -D >/run/slurmctld.log 2>&1 &
            slurmd -D >/run/slurmd.log 2>&1 &
        """)
        deadline = time.monotonic() + _SETUP_TIMEOUT_SECONDS
        while self.run(["sinfo", "--noheader", "--format=%t"]).stdout.strip() != "idle":
            if time.monotonic() > deadline:
                logs = self.run_script("tail /run/slurm*.log")
                raise RuntimeError(f"Slurm did not start within {_SETUP_TIMEOUT_SECONDS} s:\n{logs}")
            time.sleep(0.2)


def main() -> int:
    parser = argparse.ArgumentParser(description="Run COMMAND under Open MPI on emulated hosts.")
    parser.add_argument("--hosts", type=int, default=4, help="number of hosts (default 4)")
    parser.add_argument("-n", "--ranks", type=int, help="number of ranks (default one per host)")
    parser.add_argument("--mbit", type=float, help="egress limit per host in Mbit/s (default unlimited)")
    parser.add_argument("--private", type=Path, metavar="DIR", help="give each host only DIR/HOST to work in")
    parser.add_argument("--slurm", action="store_true", help="run COMMAND in a one-node Slurm instead")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND")
    arguments = parser.parse_args()
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    directory = arguments.private or Path()
    if not command:
        parser.error("COMMAND is required, for example: qnet doctor")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        sandbox: Sandbox
        if arguments.slurm:
            sandbox = Slurm(directory)
        else:
            sandbox = Hosts(arguments.hosts, directory, arguments.mbit, private=bool(arguments.private))
            command = sandbox.build_mpiexec_command(command, arguments.ranks)
        with sandbox:
            return subprocess.call(sandbox.build_entry_command(command), env=sandbox.environment)
    except (OSError, RuntimeError, ValueError) as error:
        parser.exit(2, f"testbed: {error}\n")
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
