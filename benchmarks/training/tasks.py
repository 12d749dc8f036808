"""The training tasks: a model, its data, and an optimizer with a learning rate chosen for DDP."""

import gzip
import re
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.training.models import CONTEXT_LENGTH, Transformer, build_convolutional_network
from qnet.problems.data.datasets import FASHION_MNIST_DIRECTORY

Examples = tuple[Tensor, Tensor]  # inputs and targets


@dataclass(frozen=True)
class Task:
    build_model: Callable[[], nn.Module]
    build_optimizer: Callable[..., torch.optim.Optimizer]
    load_data: Callable[[], tuple[Examples, Examples]]  # the training set and the validation set
    batch_size: int  # per worker
    step_count: int


@cache
def load_python_source() -> tuple[Examples, Examples]:
    """Return windows of the first 2 MB of Python's top-level modules. Every 20th kB is for validation."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = re.sub(" +", " ", "".join(path.read_text(encoding="utf-8") for path in paths))
    characters = torch.tensor(np.frombuffer(text.encode("ascii", "ignore"), np.uint8, 2_000_000)).long()
    chunks = (characters - 31).clamp(min=0).view(-1, 20, 1000)
    training = chunks[:, :-1].flatten().unfold(0, CONTEXT_LENGTH + 1, 1)
    validation = chunks[:, -1].flatten().unfold(0, CONTEXT_LENGTH + 1, CONTEXT_LENGTH + 1)
    return (training[:, :-1], training[:, 1:]), (validation[:, :-1], validation[:, 1:])


@cache
def load_fashion_mnist() -> tuple[Examples, Examples]:
    def read_idx(name: str, header_bytes: int) -> Tensor:
        data = gzip.decompress((FASHION_MNIST_DIRECTORY / f"{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header_bytes))

    def read_examples(prefix: str) -> Examples:
        images = read_idx(f"{prefix}-images-idx3", 16).view(-1, 1, 28, 28)
        return images / 255, read_idx(f"{prefix}-labels-idx1", 8).long()

    return read_examples("train"), read_examples("t10k")


_build_adamw = partial(torch.optim.AdamW, lr=6e-3, fused=True)
_build_sgd = partial(torch.optim.SGD, lr=0.05, momentum=0.9, weight_decay=5e-4, fused=True)
TASKS = {
    "transformer": Task(Transformer, _build_adamw, load_python_source, 8, 1000),
    "convolutional": Task(build_convolutional_network, _build_sgd, load_fashion_mnist, 16, 1000),
    # For step time and memory: 6 and 24 million parameters.
    "6M": Task(partial(Transformer, 352, 4), partial(_build_adamw, lr=1e-3), load_python_source, 1, 200),
    "24M": Task(partial(Transformer, 352, 16), partial(_build_adamw, lr=1e-3), load_python_source, 1, 200),
}
