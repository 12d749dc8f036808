"""The recorded data of one run (status, curves, traffic, estimates, draws), merged over its ledgers."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from qnet.core.arrays import Floats, Ints, compute_offsets, concatenate_ranges
from qnet.core.errors import InputError, format_list
from qnet.results.convergence import Convergence, assess_convergence
from qnet.results.curves import Curve, build_curves, to_decibels
from qnet.results.history import History, Metrics, merge_history, merge_metrics
from qnet.results.ledgers import get_worst_status, read_attempts
from qnet.results.verification import find_storage_faults, verify_estimates
from qnet.storage.lock import is_locked
from qnet.storage.records import Record
from qnet.storage.run_directory import RunDirectory


class Recording:
    """A snapshot of a finished or running job's ledgers at the time of loading."""

    def __init__(self, directories: Sequence[RunDirectory], manifest: Record, is_fresh: bool = False) -> None:
        """`is_fresh` means that this job has just written the run, so large files need no verification."""
        self.path: Path = directories[0].path
        # Absolute, since the user may change the working directory.
        directories = [RunDirectory(directory.path.absolute()) for directory in directories]
        self.directories, self.manifest = directories, manifest
        self.name: str = manifest["name"]
        self.experiment: dict[str, Any] = manifest["experiment"]
        self.labels: list[str] = manifest["labels"]
        self.dims: Ints = manifest["dims"]
        self.repeats: int = self.experiment["run"]["repeats"]
        self.is_sampler: bool = manifest["samples"]
        self.is_peer: bool = self.experiment["problem"]["kind"] == "external"
        # The lock of a case, or of a replacement, is up to two directories above it.
        paths = [directory.path for directory in directories]
        has_lock = any(is_locked(ancestor) for path in paths for ancestor in (path, *path.parents[:2]))
        self.attempts = attempts = read_attempts(directories, manifest["id"])
        self.ledgers = [ledger for attempt in attempts for ledger in attempt.ranks]
        self.iterations = attempts[-1].last_iteration if attempts else 0
        self.missing_ranks = sorted({rank for attempt in attempts for rank in attempt.missing_ranks})
        self.running = has_lock and not (attempts and all(rank.end for rank in attempts[-1].surviving_ranks))
        """Whether a job was still writing the run when it was loaded."""
        self._estimate_faults = verify_estimates(attempts, self.dims, is_fresh)
        self.storage_faults = [] if self.running else find_storage_faults(directories, attempts, is_fresh)
        scores = (directory.read_scores(attempts[-1].number) for directory in directories if attempts)
        self.scores: dict[str, float] = next(filter(None, scores), {})
        """Metrics of the final estimates on the pooled data, such as `loss`."""

    @property
    def status(self) -> str:
        """`complete`, `interrupted` (also while it runs), `degraded` (part of it is lost) or `failed`."""
        if not self.attempts:
            return "interrupted"
        end_records = (ledger.end for ledger in self.attempts[-1].surviving_ranks)
        status = get_worst_status(end["status"] if end else "interrupted" for end in end_records)
        return "degraded" if status == "complete" and self.faults else status

    @property
    def has_all_estimates(self) -> bool:
        return not self.attempts[-1].missing_ranks and all(
            ledger.has_estimates and ledger.end and ledger.end["status"] == "complete"
            for ledger in self.attempts[-1].ranks
        )

    @cached_property
    def faults(self) -> list[str]:
        """A message for each failure, each missing or damaged file, and any lost agents."""
        faults = sorted({ledger.end["reason"] for ledger in self.ledgers if ledger.end} - {""})
        faults += self.storage_faults + self._estimate_faults
        if self.attempts and (labels := [self.labels[agent] for agent in self.attempts[-1].lost_agents]):
            faults.append(f"agents lost with their ranks: {format_list(labels)}")
        return faults

    @cached_property
    def history(self) -> History:
        return merge_history(self.attempts, self.repeats)

    @cached_property
    def metrics(self) -> Metrics:
        """The problem's metrics, such as `test_accuracy`, at each evaluation."""
        return merge_metrics(self.attempts, self.repeats)

    @cached_property
    def curves(self) -> dict[str, Curve]:
        """By measure: `msd_db` where the optimum is known, and the problem's metrics."""
        repeats = {repeat for ledger in self.ledgers for repeat in ledger.header["repeats"].tolist()}
        return build_curves(self.history, self.metrics, len(repeats), with_msd=not self.is_sampler)

    @property
    def steady_msd_db(self) -> float | None:
        """The MSD over agents, repeats and the last half of the iterations; None without a known optimum."""
        if self.is_sampler:
            return None  # draws spread around the posterior mean, and do not converge to the optimum
        values = self.history.steady_msd[~np.isnan(self.history.steady_msd)]
        return float(to_decibels(float(values.mean()))) if len(values) and np.isfinite(values).all() else None

    @cached_property
    def convergence(self) -> Convergence:
        if self.is_sampler or self.is_peer:
            return Convergence(None)
        if self.status in ("failed", "interrupted"):
            return Convergence(False)
        return assess_convergence(self.manifest, self.attempts, self.history)

    @property
    def converged(self) -> bool | None:
        """Whether the agents agree and had stopped moving; None for a sampler, a `Peer` or missing data."""
        return self.convergence.converged

    @cached_property
    def link_traffic(self) -> Ints:
        """2 × links: the message count and the payload bytes of each directed link of the manifest."""
        strides = np.array([len(self.labels), 1])  # map (sender, receiver) to one sorted key
        link_keys = self.manifest["links"] @ strides
        traffic = np.zeros((2, len(link_keys)), np.int64)
        for ledger in self.ledgers:
            indices = np.searchsorted(link_keys, ledger.header["links"] @ strides)
            traffic[:, indices] += np.stack([ledger.message_counts, ledger.byte_counts])
        return traffic

    @property
    def payload_bytes(self) -> int:
        return int(self.link_traffic[1].sum())

    def preload_arrays(self, max_bytes: int) -> int:
        """Cache the estimates and draws now, if they fit in `max_bytes`. Returns the bytes that remain."""
        _ = self.convergence  # it reads the estimates, whatever their size
        if (size := 8 * self.repeats * int(self.dims.sum())) <= max_bytes:
            with suppress(InputError):  # raised again if the caller accesses missing estimates
                max_bytes, _ = max_bytes - size, self.estimates
        if self.is_sampler and (size := sum(rank.path.stat().st_size for rank in self.ledgers)) <= max_bytes:
            max_bytes, _ = max_bytes - size, self.agent_samples
        return max_bytes

    @cached_property
    def estimates(self) -> Any:
        """Repeats × agents × dim; where dimensions differ, a list of each agent's repeats × dim.

        An agent whose rank died, or whose host's directory is missing, has NaN.
        """
        ledgers = self.attempts[-1].ranks if self.attempts else []
        parts = [(ledger.header, ledger.read_estimates()) for ledger in ledgers if ledger.has_estimates]
        if not parts:
            causes = [*self._estimate_faults, "the run did not end normally; resume it, unless it diverged"]
            raise InputError(f"{self.path} has no estimates: {causes[0]}")
        offsets, has_equal_dims = compute_offsets(self.dims), (self.dims == self.dims[0]).all()
        flat = np.full((self.repeats, offsets[-1]), np.nan, parts[0][1].dtype)
        shape = (self.repeats, len(self.dims), -1)
        for header, values in parts:
            agents, repeats = header["agents"], header["repeats"]
            if has_equal_dims:
                block = values.reshape(len(agents), len(repeats), -1).swapaxes(0, 1)
                flat.reshape(shape)[repeats[:, None], agents] = block
            else:
                dims = np.repeat(self.dims[agents], len(repeats))
                columns = concatenate_ranges(np.repeat(offsets[agents], len(repeats)), dims)
                flat[np.repeat(np.tile(repeats, len(agents)), dims), columns] = values
        return flat.reshape(shape) if has_equal_dims else np.split(flat, offsets[1:-1], axis=1)

    @cached_property
    def agent_samples(self) -> dict[int, Floats]:
        """The draws (repeats × draws × dim) of each agent that records any."""
        chunks: dict[int, dict[int, list[Floats]]] = {}  # by agent and repeat
        for ledger in self.ledgers:
            repeats = ledger.header["repeats"].tolist()
            for record in ledger.read_records("draws"):
                draws = record["values"].reshape(len(record["values"]), -1, len(repeats), self.dims[0])
                for index, agent in enumerate(ledger.header["agents"][: draws.shape[1]].tolist()):
                    for column, repeat in enumerate(repeats):
                        chunks.setdefault(agent, {}).setdefault(repeat, []).append(draws[:, index, column])
        samples = {}
        for agent, chains in sorted(chunks.items()):
            # While the job is running, some ranks have written more draws than others.
            length = min(sum(map(len, chain)) for chain in chains.values())
            retained = slice(0 if "burn_in" in self.experiment["algorithm"] else length // 2, length)
            samples[agent] = np.stack([np.concatenate(chains[repeat])[retained] for repeat in sorted(chains)])
        return samples

    @cached_property
    def samples(self) -> Floats:
        """A sampler's draws, as repeats × draws × dim. If every agent draws, the mean over agents."""
        if not self.is_sampler:
            raise AttributeError(f"'{self.experiment['algorithm']['kind']}' draws no samples; see .estimates")
        if not self.agent_samples:
            return np.zeros((self.repeats, 0, self.dims[0]))
        lost_agents = self.attempts[-1].lost_agents
        arrays = [draws for agent, draws in self.agent_samples.items() if agent not in lost_agents]
        arrays = arrays or list(self.agent_samples.values())
        length = min(draws.shape[1] for draws in arrays)
        return arrays[0] if len(arrays) == 1 else sum(draws[:, :length] for draws in arrays) / len(arrays)  # type: ignore[return-value]
