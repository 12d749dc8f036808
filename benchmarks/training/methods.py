"""qnet and its peers behind one interface. Each rank of MPI's world is one worker."""

import math
from pathlib import Path

import torch
from mpi4py import MPI
from torch import Tensor, distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook import PowerSGDState, powerSGD_hook
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import qnet
from qnet.torch import DecentralizedOptimizer

WORLD = MPI.COMM_WORLD
ALLREDUCE_FACTOR = 2 * (WORLD.size - 1) / WORLD.size  # bytes sent per byte of a ring all-reduce


def average_over_ranks(tensor: Tensor) -> Tensor:
    total = tensor.float().clone()
    WORLD.Allreduce(MPI.IN_PLACE, total.numpy())
    return total / WORLD.size


class Isolated:
    """Training without communication, and the base class of all methods."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer, directory: Path) -> None:
        self.model, self.optimizer, self.directory = model, optimizer, directory
        self.parameter_count = sum(parameter.numel() for parameter in model.parameters())
        self.sent_bytes = 0.0  # by one worker

    def start_training(self) -> None:
        pass

    def take_step(self) -> None:
        self.optimizer.step()

    def finish_training(self) -> None:
        pass

    def count_sent_bytes(self) -> float:
        return self.sent_bytes


class Qnet(Isolated):
    """DecentralizedOptimizer. Its bytes are the ledger's payload, per worker."""

    def start_training(self, graph: str = "complete", **algorithm: float) -> None:
        experiment = {"graph": {"kind": graph, "agents": WORLD.size}, "algorithm": algorithm}
        optimizer = DecentralizedOptimizer(self.model, self.optimizer, experiment, out=self.directory / "run")
        self.optimizer = optimizer.__enter__()

    def finish_training(self) -> None:
        self.optimizer.__exit__(None, None, None)

    def count_sent_bytes(self) -> float:
        WORLD.Barrier()
        return qnet.load(self.directory / "run").payload_bytes / WORLD.size


class Ddp(Isolated):
    """PyTorch's DistributedDataParallel over gloo, charged a ring all-reduce of float32 per step."""

    def start_training(self) -> None:
        if not distributed.is_initialized():
            store = f"file://{self.directory / 'store'}"
            distributed.init_process_group("gloo", store, rank=WORLD.rank, world_size=WORLD.size)
        self.model = nn.parallel.DistributedDataParallel(self.model, forward_sync_buffers=False)

    def take_step(self) -> None:
        super().take_step()
        self.sent_bytes += 4 * self.parameter_count * ALLREDUCE_FACTOR

    def finish_training(self) -> None:
        self.model = self.model.module
        average_buffers(self.model)


class PowerSgd(Ddp):
    """PyTorch's PowerSGD hook, charged a ring all-reduce of the elements that it reports."""

    def start_training(self, matrix_rank: int = 1) -> None:
        super().start_training()
        self._state = PowerSGDState(None, matrix_rank, start_powerSGD_iter=2, min_compression_rate=1)
        self.model.register_comm_hook(self._state, powerSGD_hook)

    def finish_training(self) -> None:
        super().finish_training()
        uncompressed_count = self._state.start_powerSGD_iter * self.parameter_count
        element_count = uncompressed_count + self._state.total_numel_after_compression
        self.sent_bytes = 4 * element_count * ALLREDUCE_FACTOR


class LocalSteps(Isolated):
    """A method that adds `compute_update(change)` to the shared weights after every `local_steps` steps."""

    def start_training(self, local_steps: int = 1, outer_rate: float = 1) -> None:
        self._local_steps, self._outer_rate, self._pending_steps = local_steps, outer_rate, 0
        self._shared_weights = parameters_to_vector(self.model.parameters()).detach()
        self._memory = torch.zeros(self.parameter_count)

    def compute_update(self, change: Tensor) -> Tensor:
        raise NotImplementedError

    def take_step(self) -> None:
        super().take_step()
        self._pending_steps += 1
        if self._pending_steps == self._local_steps:
            self._run_round()

    def finish_training(self) -> None:
        if self._pending_steps:
            self._run_round()
        average_buffers(self.model)

    @torch.no_grad()
    def _run_round(self) -> None:
        change = parameters_to_vector(self.model.parameters()) - self._shared_weights
        self._shared_weights += self._outer_rate * self.compute_update(change)
        vector_to_parameters(self._shared_weights.clone(), self.model.parameters())
        self._pending_steps = 0


class Diloco(LocalSteps):
    """DiLoCo (Douillard et al., 2023): outer Nesterov momentum, charged a ring all-reduce of float16."""

    def start_training(self, local_steps: int = 1, outer_rate: float = 1, momentum: float = 0.9) -> None:
        super().start_training(local_steps, outer_rate)
        self._momentum = momentum

    def compute_update(self, change: Tensor) -> Tensor:
        mean_change = average_over_ranks(change.half())
        self._memory = self._momentum * self._memory + mean_change
        self.sent_bytes += 2 * self.parameter_count * ALLREDUCE_FACTOR
        return mean_change + self._momentum * self._memory


class SparseLoco(LocalSteps):
    """SparseLoCo (Sarfi et al., 2025): an all-gather of the top k of each chunk of an error memory.

    A chunk is charged the entropy of its indices, 2 bits per value, and two float16 magnitudes.
    """

    CHUNK_LENGTH = 4096

    def start_training(
        self, local_steps: int = 1, outer_rate: float = 1, density: float = 1, error_decay: float = 0.95
    ) -> None:
        super().start_training(local_steps, outer_rate)
        self._density, self._error_decay = density, error_decay

    def compute_update(self, change: Tensor) -> Tensor:
        self._memory = self._error_decay * self._memory + change
        tensors = self._memory.split([parameter.numel() for parameter in self.model.parameters()])
        chunks = [chunk for tensor in tensors for chunk in tensor.split(self.CHUNK_LENGTH)]
        message = torch.cat([self._compress_chunk(chunk) for chunk in chunks])
        self._memory -= message
        return average_over_ranks(message)

    def _compress_chunk(self, chunk: Tensor) -> Tensor:
        k = max(1, round(self._density * len(chunk)))
        magnitudes, indices = chunk.abs().topk(k, sorted=False)
        is_large = magnitudes > magnitudes.mean()
        centroids = torch.where(is_large, magnitudes[is_large].mean(), magnitudes[~is_large].mean())
        self.sent_bytes += (WORLD.size - 1) * (math.log2(math.comb(len(chunk), k)) + 2 * k + 32) / 8
        return torch.zeros_like(chunk).scatter_(0, indices, centroids * chunk[indices].sign())


def average_buffers(model: nn.Module) -> None:
    """Average BatchNorm's statistics over the ranks. The peers are not charged for this."""
    for buffer in model.buffers():
        buffer.copy_(average_over_ranks(buffer.view(-1)).view_as(buffer))


METHODS = {
    "isolated": Isolated,
    "qnet": Qnet,
    "DDP": Ddp,
    "PowerSGD": PowerSgd,
    "DiLoCo": Diloco,
    "SparseLoCo": SparseLoco,
}
