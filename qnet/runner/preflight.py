"""Collective checks before a job runs: all ranks have the same experiment, and every case can be planned."""

import hashlib
import json
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from qnet.comm.world import World
from qnet.core.errors import InputError, format_list
from qnet.experiment.cases import Case, expand_cases
from qnet.experiment.document import Document, Source
from qnet.runner.resume import describe_identity, inherit_keys, read_stored_keys
from qnet.storage.inputs import reuse_stored_frames, verify_inputs
from qnet.storage.records import Record
from qnet.storage.run_directory import RunDirectory

if TYPE_CHECKING:
    from qnet.experiment.plan import Plan


@dataclass(frozen=True)
class Job:
    source: Source
    out: str | Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    resume: bool = False
    overwrite: bool = False
    groups: int = 1
    progress: bool = False


def read_experiment(world: World, job: Job) -> tuple[Document, list[Case]]:
    """Read the experiment on each rank, and check that all agree. A rank without the file takes rank 0's."""
    source = job.source

    def read_cases() -> tuple[Document, list[Case]]:
        document = Document.from_source(source)
        return document, expand_cases(document, job.overrides)

    has_source = isinstance(source, Mapping) or world.rank == 0 or Path(source).exists()
    local = world.run_collectively(read_cases, only=has_source)
    if world.size == 1:
        return local
    options = _compute_digest([job.overrides, job.resume, job.overwrite, job.groups])
    digests = world.allgather_values([options, local and _compute_digest([vars(case) for case in local[1]])])
    accepted = [digests[0], [digests[0][0], None]]
    differing_ranks = [rank for rank, digest in enumerate(digests) if digest not in accepted]
    if differing_ranks:
        raise InputError(
            f"ranks were given different experiments: rank {format_list(differing_ranks)} against rank 0; "
            "give every rank the same file and options"
        )
    if any(keys is None for _, keys in digests):
        shared = world.broadcast_value(local and [vars(case) for case in local[1]])
        document = Document({}, str(source), Path(str(source)).parent)
        return local or (document, [Case(**case) for case in shared])
    return local


def _compute_digest(value: Any) -> str:
    def encode_object(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return hashlib.sha256(item.tobytes()).hexdigest()
        return getattr(item, "__qualname__", type(item).__qualname__)

    return hashlib.sha256(json.dumps(value, sort_keys=True, default=encode_object).encode()).hexdigest()


def complete_resumed_cases(world: World, job: Job, cases: list[Case]) -> list[Case]:
    """For a resume: take the cases' omitted keys, and any equal DataFrames, from the stored run."""
    if not (job.resume and job.out):
        return cases
    root = RunDirectory(Path(job.out))
    first_ranks = world.find_first_ranks([socket.gethostname(), str(root.path.resolve())])
    names = [case.name for case in cases]
    local = read_stored_keys(root.path, names) if first_ranks[world.rank] == world.rank else []
    stored = [candidate for host_candidates in world.allgather_values(local) for candidate in host_candidates]
    directories = world.run_collectively(root.list_cases) or {"": root}

    def complete_case(case: Case) -> Case:
        name = case.name
        keys = reuse_stored_frames(case.keys, directories[name]) if name in directories else case.keys
        merged = inherit_keys(keys, [by_name[name] for by_name in stored if name in by_name])
        if _has_exact_length(keys, job.overrides):
            merged = merged | {"run": {key: x for key, x in merged["run"].items() if key != "max_iterations"}}
        return Case(name, merged)

    return world.run_collectively(lambda: list(map(complete_case, cases)))


def _has_exact_length(keys: Mapping[str, Any], overrides: Mapping[str, Any]) -> bool:
    """Whether the overrides, or else the file, give `run.iterations` without `run.max_iterations`."""
    if not isinstance(run := keys.get("run"), Mapping) or run.get("iterations") is None:
        return False
    is_overridden = "run.iterations" in overrides and "run.max_iterations" not in overrides
    return is_overridden or run.get("max_iterations") is None


def split_groups(groups: int, cases: list[Case]) -> tuple[int, int]:
    """The number of groups that divide the cases, and the number that divide the only case's repeats."""
    return (groups, 1) if len(cases) > 1 else (1, groups)


class Planner:
    """Its constructor is collective. It plans and checks every case on rank 0 before any runs."""

    def __init__(self, world: World, document: Document, cases: list[Case], job: Job) -> None:
        if job.resume and (job.overwrite or job.out is None):
            raise InputError("--resume needs --out, the run's directory, and does not go with --overwrite")
        if world.size % job.groups:
            raise InputError(
                f"--groups {job.groups} does not divide the {world.size} ranks; use one that does"
            )
        case_groups, self._repeat_groups = split_groups(job.groups, cases)
        self.document, self._job, self._ranks_per_case = document, job, world.size // case_groups
        self._first_plan: dict[str, Plan] = {}
        # These are known on rank 0 only.
        self.identities: dict[str, Record] = {}  # by case name, if the job resumes
        self.input_paths: dict[str, list[str]] = {}  # by case name
        self.survives = False
        host_count = len(set(world.allgather_values(socket.gethostname())))
        world.run_collectively(lambda: self._check_cases(cases, host_count), only=world.rank == 0)

    def build_plan(self, case: Case) -> Plan:
        from qnet.experiment.partitioning import check_rank_count
        from qnet.experiment.plan import build_plan

        # Only one plan is kept, and only until it is used: it holds all agents' data.
        plan = self._first_plan.get(case.name) or build_plan(self.document, case)
        self._first_plan.clear()
        check_rank_count(plan, self._ranks_per_case, self._repeat_groups)
        if plan.experiment.run.survive and self._job.groups > 1:
            raise InputError("run.survive does not go with --groups; leave out one of them")
        return plan

    def _check_cases(self, cases: list[Case], host_count: int) -> None:
        from qnet.experiment.resources import check_disk_space, compute_draw_bytes

        draw_bytes = 0
        for case in [*cases[1:], cases[0]]:
            plan = None  # releases the previous case's data
            plan = self.build_plan(case)
            if self._job.resume:
                self.identities[case.name] = describe_identity(plan)
            self.input_paths[case.name] = plan.files
            self.survives |= plan.experiment.run.survive
            draw_bytes += compute_draw_bytes(plan)
        assert plan is not None
        self._first_plan[cases[0].name] = plan
        verify_inputs({path for paths in self.input_paths.values() for path in paths})
        # Hosts may each have a disk of their own.
        check_disk_space(draw_bytes // host_count, Path(self._job.out or "runs"), self._job.resume)
