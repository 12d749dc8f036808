"""Training scripts that test_optimizer.py runs on all ranks: `scenarios.py DIRECTORY DEVICE NAME...`.

Each function takes its output directory, and its result is saved for each rank.
"""

import copy
import io
import sys
from pathlib import Path

import torch
from torch import nn

import qnet
from qnet.comm.startup import join_world
from qnet.torch import DecentralizedOptimizer

PATH = {"graph": {"kind": "path", "agents": 3}}


class MixedModel(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.convolution = nn.Conv2d(2, 4, 3, padding=1).to(memory_format=torch.channels_last)
        self.first, self.tied, self.unused = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(3, 3)
        self.tied.weight, self.norm = self.first.weight, nn.BatchNorm1d(16)
        self.frozen = nn.Linear(16, 16).requires_grad_(False)
        self.phase, self.gain = (
            nn.Parameter(torch.randn(16, dtype=torch.cfloat)),
            nn.Parameter(torch.ones(())),
        )
        self.last = nn.Linear(16, 1, dtype=torch.bfloat16)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("input_mean", torch.randn(()))
        self.to(DEVICE)

    def forward(self, x):
        self.input_mean = 0.9 * self.input_mean + 0.1 * x.mean()  # replaces the tensor
        x = self.convolution(x.view(-1, 2, 2, 2)).flatten(1)
        x = self.frozen(self.tied(self.norm(self.first(x)).tanh())).float()
        return self.gain * self.last((x * self.phase).real.bfloat16()).float()


def create_linear(seed=0):
    torch.manual_seed(seed)
    return nn.Linear(8, 1, device=DEVICE)


def compute_loss(model, step, rank=None):
    """Each rank sees only some of the features that the target depends on."""
    rank = RANK if rank is None else rank
    x = torch.randn(32, 8, generator=torch.Generator().manual_seed(3 * step + rank)).to(DEVICE)
    x[:, rank] = 0
    return (model(x)[:, 0] - x[:, :3].sum(1)).square().mean()


def take_steps(model, optimizer, steps, scheduler=None):
    for step in steps:
        optimizer.zero_grad()
        compute_loss(model, step).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


def copy_tensors(model):
    return {name: tensor.cpu().clone() for name, tensor in model.state_dict().items()}


def train_without_compression(out):
    model, reference = create_linear(), create_linear()
    experiment = PATH | {"algorithm": {"local_steps": 1, "outer_rate": 1}, "quantizer": "none"}
    inner, pooled = (torch.optim.SGD(x.parameters(), 0.05, momentum=0.5) for x in (model, reference))
    with DecentralizedOptimizer(model, inner, experiment, out):
        take_steps(model, inner, range(10))
    for step in range(10):
        pooled.zero_grad()
        (sum(compute_loss(reference, step, rank) for rank in range(3)) / 3).backward()
        pooled.step()
    return {"model": copy_tensors(model), "reference": copy_tensors(reference)}


def train_with_defaults(out):
    """The local steps of a round converge, so a fixed outer rate of 2 would diverge."""
    model = create_linear()
    with DecentralizedOptimizer(model, torch.optim.SGD(model.parameters(), 0.2), out=out) as optimizer:
        take_steps(model, optimizer, range(800))
    return copy_tensors(model)


def train_mixed_model(out, experiment=PATH):
    model, offset = MixedModel(RANK), nn.Parameter(torch.randn(2, device=DEVICE))
    inner = torch.optim.AdamW([{"params": model.parameters()}, {"params": [offset], "lr": 0.1}], 0.01)
    with DecentralizedOptimizer(model, inner, experiment, out, buffer_rounds=2) as optimizer:
        start, scheduler = copy_tensors(model), torch.optim.lr_scheduler.StepLR(optimizer, 60, 0.5)
        for step in range([101, 0, 83][RANK]):
            optimizer.zero_grad()
            for part in range(2):
                with torch.autocast(DEVICE, torch.bfloat16):
                    loss = compute_loss(model, 2 * step + part)
                (loss + offset.square().sum()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.log_metrics(loss=loss)
    optimizer.log_metrics(final=RANK)
    return {
        "start": start,
        "model": copy_tensors(model) | {"offset": offset.detach().cpu()},
        "payload_bytes": optimizer.payload_bytes,
        "learning_rate": inner.param_groups[0]["lr"],
    }


def train_with_gossip(out):
    return train_mixed_model(out, PATH | {"algorithm": {"kind": "choco", "local_steps": 4}})


def resume_training(out, experiment=PATH):
    """Each run starts from the previous one's state after step 21, and the last one continues its ledger."""
    models, saved = [], io.BytesIO()
    for name, first_step in (("whole", 0), ("first", 0), ("second", 21), ("first", 21)):
        model = MixedModel(0)
        inner = torch.optim.AdamW(model.parameters(), 0.01)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(inner, 0.97)
        with DecentralizedOptimizer(model, inner, experiment, out / name, buffer_rounds=2) as optimizer:
            if first_step:
                states = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
                optimizer.load_state_dict(states[0])
                scheduler.load_state_dict(states[1])
            for step in range(first_step, 40 if len(models) == 1 else 60):
                take_steps(model, optimizer, [step], scheduler)
                optimizer.log_metrics(step=step + 1)
                if step == 20 and name == "first":
                    torch.save([optimizer.state_dict(), scheduler.state_dict()], saved)
        models.append(copy_tensors(model))
    return [models[0], *models[2:]]


def resume_delayed_gossip(out):
    return resume_training(out, PATH | {"algorithm": {"kind": "choco", "local_steps": 4, "delay_rounds": 1}})


def load_weights_inside_block(out):
    model = create_linear()
    with DecentralizedOptimizer(model, torch.optim.SGD(model.parameters(), 0.0), out=out) as optimizer:
        model.load_state_dict(create_linear(1 + RANK).state_dict())
        take_steps(model, optimizer, range(20))
    return {"model": copy_tensors(model), "expected": copy_tensors(create_linear(1))}


def train_with_gradient_scaler(out):
    """Rank 1 overflows once. The reference skips that step without a scaler."""
    models = [create_linear(), create_linear()]
    for model, name in zip(models, ("scaled", "reference"), strict=True):
        inner = torch.optim.SGD(model.parameters(), 0.05, fused=True)
        scaler = torch.amp.GradScaler(DEVICE, enabled=name == "scaled")
        with DecentralizedOptimizer(model, inner, out=out / name) as optimizer:
            for step in range(16):
                optimizer.zero_grad()
                factor = 1 if (RANK, step) != (1, 3) else torch.inf if name == "scaled" else 0
                scaler.scale(factor * compute_loss(model, step)).backward()
                if step % 2:
                    scaler.unscale_(optimizer)
                scaler.step(optimizer)
                scaler.update()
    return list(map(copy_tensors, models))


def train_with_closure(out):
    model = create_linear()
    inner = torch.optim.LBFGS(model.parameters(), max_iter=3, line_search_fn="strong_wolfe")
    with DecentralizedOptimizer(model, inner, {"algorithm": {"local_steps": 1}}, out) as optimizer:

        def evaluate_loss():
            optimizer.zero_grad()
            (loss := compute_loss(model, 0)).backward()
            return loss

        return [optimizer.step(evaluate_loss).item() for _ in range(30)]


def collect_input_errors(out):
    model, messages = create_linear(), {}
    inner = torch.optim.SGD(model.parameters(), 0.1)
    with DecentralizedOptimizer(model, inner, out=out) as optimizer:
        state = copy.deepcopy(optimizer.state_dict())
    state["qnet"]["rank"] = (RANK + 1) % 3
    resumed = DecentralizedOptimizer(model, inner, out=out)
    attempts = {
        "model": lambda: DecentralizedOptimizer(nn.Linear(8, 1 + (RANK == 2)), inner),
        "agents": lambda: DecentralizedOptimizer(model, inner, {"graph": {"kind": "ring", "agents": 4}}),
        "out": resumed.step,
        "rank": lambda: resumed.load_state_dict(state),
    }
    for name, attempt in attempts.items():
        try:
            attempt()
        except qnet.InputError as error:
            messages[name] = str(error)
    resumed.close()
    return messages


def train_on_raw_rows(out):
    """Momentum near its stability limit. Returns the pooled losses of qnet and of plain training, by case."""
    torch.manual_seed(1)
    x = 10 * torch.rand(300, 1).sort(0).values.to(DEVICE)
    y, shuffled = 2 * x + 20 + torch.randn(300, 1).to(DEVICE), torch.randperm(300)
    cases = {
        "sorted": (torch.arange(300), {}, 0.9, 600),
        "every step": (shuffled, {"local_steps": 1}, 0.9, 300),
    }

    def train_model(model, optimizer, rows, step_count):
        for _ in range(step_count):
            optimizer.zero_grad()
            (model(x[rows]) - y[rows]).square().mean().backward()
            optimizer.step()

    losses = {}
    for name, (order, keys, momentum, step_count) in cases.items():
        torch.manual_seed(0)
        reference = copy.deepcopy(model := nn.Linear(1, 1, device=DEVICE))
        inner, plain = (torch.optim.SGD(m.parameters(), 0.02, momentum) for m in (model, reference))
        with DecentralizedOptimizer(model, inner, {"algorithm": keys}, out / name) as optimizer:
            train_model(model, optimizer, order.chunk(3)[RANK], step_count)
        train_model(reference, plain, order, step_count)
        losses[name] = [(m(x) - y).square().mean().item() for m in (model, reference)]
    return losses


def train_for_five_steps(out):
    model, reference = create_linear(), create_linear()
    with DecentralizedOptimizer(model, torch.optim.SGD(model.parameters(), 0.1), out=out) as optimizer:
        take_steps(model, optimizer, range(5))
    take_steps(reference, torch.optim.SGD(reference.parameters(), 0.1), range(5))
    return {
        "start": copy_tensors(create_linear()),
        "model": copy_tensors(model),
        "own": copy_tensors(reference),
    }


def restore_best_weights(out):
    model, best = create_linear(), copy_tensors(create_linear(seed=5))
    with DecentralizedOptimizer(model, torch.optim.SGD(model.parameters(), 0.1), out=out) as optimizer:
        take_steps(model, optimizer, range(10 + 9 * RANK))
        model.load_state_dict(best)
    return {"model": copy_tensors(model), "expected": best}


def raise_on_one_rank(out):
    model = create_linear()
    with DecentralizedOptimizer(model, torch.optim.SGD(model.parameters(), 0.1), out=out) as optimizer:
        take_steps(model, optimizer, range(10 if RANK else 100))
        raise KeyError("no such batch")


def raise_without_block(out):
    model = create_linear()
    optimizer = DecentralizedOptimizer(model, torch.optim.SGD(model.parameters(), 0.1), out=out)
    take_steps(model, optimizer, range(10 if RANK else 100))
    raise KeyError("no such batch")


if __name__ == "__main__":
    RANK, DEVICE = join_world().rank, sys.argv[2]
    torch.set_num_threads(1)
    directory = Path(sys.argv[1])
    results = {name: globals()[name](directory / name) for name in sys.argv[3:]}
    torch.save(results, directory / f"rank-{RANK}.pt")
