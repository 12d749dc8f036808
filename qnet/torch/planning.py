"""Completes the experiment of a `DecentralizedOptimizer`, and finds any run that it may continue."""

from collections.abc import Mapping
from pathlib import Path

from qnet.comm.world import World
from qnet.core.errors import InputError
from qnet.experiment.cases import expand_section
from qnet.experiment.validation import validate_case
from qnet.problems.external import ExternalTensors
from qnet.problems.neural.flattening import FlatTensors
from qnet.runner.session import Session
from qnet.storage.replacement import STAGING, find_current_directory
from qnet.torch.tensors import ModelTensors


def complete_case(session: Session, tensors: ModelTensors) -> None:
    """Collective. Add the model and the defaults for training to the session's keys, and check them."""
    keys, world, flat = session.case.keys, session.world, FlatTensors(tensors.list_trainable())
    keys["problem"] = ExternalTensors(segments=flat.segments, precision=flat.dtype)
    keys.setdefault("graph", {"kind": "complete", "agents": world.size})
    keys.setdefault("code", "adaptive")
    algorithm = expand_section("algorithm", keys.get("algorithm") or {})
    if isinstance(algorithm, Mapping) and algorithm.get("kind") in (None, "auto"):
        keys["algorithm"] = {**algorithm, "kind": "sharded"}

    def check_experiment() -> None:
        experiment = validate_case(session.document, session.case).experiment
        conflicts = {
            "a sampler": experiment.algorithm.samples,
            "a subspace other than consensus": experiment.subspace.kind != "consensus",
            "run.survive": experiment.run.survive,
            "algorithm.links": getattr(experiment.algorithm, "links", None) == "sparse",
        }
        for name in filter(conflicts.get, conflicts):
            raise InputError(f"a DecentralizedOptimizer does not support {name}; leave that out")
        if (agent_count := experiment.build_graph().agents) != world.size:
            raise InputError(
                f"graph: its {agent_count} agents need one rank each, but the job has {world.size}; "
                f"start the script with `mpirun -n {agent_count}`, or change the graph"
            )

    world.run_collectively(check_experiment, only=world.rank == 0)


def list_run_ids(world: World, out: Path) -> list[str]:
    """Collective. The ids of the run in `out` and of an unfinished replacement of it, on any host."""

    def read_ids() -> list[str]:
        manifests = (find_current_directory(path).read_manifest() for path in (out, out / STAGING))
        return [manifest["id"] for manifest in manifests if manifest]

    return [run_id for ids in world.allgather_values(world.run_collectively(read_ids)) for run_id in ids]
