"""The training loop of one rank. Runs DIRECTORY/trials.json and writes DIRECTORY/outcomes.json."""

import json
import math
import resource
import sys
import time
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.training.methods import METHODS, WORLD
from benchmarks.training.tasks import TASKS, Examples
from benchmarks.training.trials import Outcome, Trial

WARMUP_FRACTION = 0.05
VALIDATION_BATCH_SIZE = 100


def compute_loss(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())


def select_shard(examples: Examples) -> list[Tensor]:
    """Return this rank's contiguous part of `examples`."""
    return [tensor.tensor_split(WORLD.size)[WORLD.rank] for tensor in examples]


@torch.no_grad()
def compute_validation_loss(model: nn.Module, examples: Examples) -> float:
    model.eval()
    batches = zip(*(tensor.split(VALIDATION_BATCH_SIZE) for tensor in select_shard(examples)), strict=True)
    total = sum(len(inputs) * compute_loss(model, inputs, targets).item() for inputs, targets in batches)
    return WORLD.allreduce(total) / len(examples[0])


def run_trial(trial: Trial, directory: Path) -> Outcome:
    task = TASKS[trial.task]
    step_count = trial.step_count or task.step_count
    training_set, validation_set = task.load_data()
    inputs, targets = select_shard(training_set)
    generator = torch.Generator().manual_seed(WORLD.size * trial.seed + WORLD.rank)
    torch.manual_seed(trial.seed)
    model = task.build_model()
    optimizer = task.build_optimizer(model.parameters())

    def compute_rate_factor(step: int) -> float:
        warmup = min(1, (step + 1) / (WARMUP_FRACTION * step_count))
        return warmup * (1 + math.cos(math.pi * step / step_count)) / 2

    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_rate_factor)
    method = METHODS[trial.method](model, optimizer, directory)
    WORLD.Barrier()
    start_time, step_seconds = time.perf_counter(), []
    method.start_training(**trial.settings)
    for indices in torch.randint(len(inputs), (step_count, task.batch_size), generator=generator):
        step_start_time = time.perf_counter()
        optimizer.zero_grad()
        compute_loss(method.model, inputs[indices], targets[indices]).backward()
        method.take_step()
        scheduler.step()
        step_seconds.append(time.perf_counter() - step_start_time)
    method.finish_training()
    seconds = time.perf_counter() - start_time
    peak_bytes = max(WORLD.allgather(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    loss = compute_validation_loss(model, validation_set)
    sent_bytes = method.count_sent_bytes()
    return Outcome(loss, sent_bytes, method.parameter_count, seconds, step_seconds, peak_bytes)


def main(directory: Path) -> None:
    outcomes = []
    for index, fields in enumerate(json.loads((directory / "trials.json").read_text())):
        (trial_directory := directory / str(index)).mkdir(exist_ok=True)
        outcomes.append(run_trial(Trial(**fields), trial_directory))
    if WORLD.rank == 0:
        (directory / "outcomes.json").write_text(json.dumps(list(map(asdict, outcomes)), default=float))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
