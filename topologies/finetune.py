"""Fine-tunes distilgpt2 on Python's reference manual, with a part of the text on each rank.

pip install 'qnet-mpi[torch]' transformers
mpiexec -n 2 python finetune.py
"""

from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import qnet.torch

MODEL_NAME = "distilbert/distilgpt2"
STEP_COUNT, BATCH_SIZE, CONTEXT_LENGTH = 18, 2, 64

model = AutoModelForCausalLM.from_pretrained(MODEL_NAME)
text = " ".join(" ".join(topics.values()).split())
tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL_NAME)(text, verbose=False).input_ids)
sequences = tokens.unfold(0, CONTEXT_LENGTH, CONTEXT_LENGTH)
is_held_out = torch.arange(len(sequences)) % 100 == 0
training_set, validation_set = sequences[~is_held_out], sequences[is_held_out]


@torch.no_grad()
def compute_validation_loss() -> float:
    model.eval()
    return model(validation_set, labels=validation_set).loss.item()


initial_loss = compute_validation_loss()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
with qnet.torch.DecentralizedOptimizer(model, optimizer, out="runs/finetune", overwrite=True) as optimizer:
    torch.manual_seed(optimizer.rank)
    shard = training_set.tensor_split(optimizer.rank_count)[optimizer.rank]
    model.train()
    for batch in shard[torch.randperm(len(shard))].split(BATCH_SIZE)[:STEP_COUNT]:
        optimizer.zero_grad()
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.log_metrics(training_loss=loss)

print(
    f"rank {optimizer.rank}: validation loss {initial_loss:.3f} -> {compute_validation_loss():.3f}, "
    f"sent {optimizer.payload_bytes / 1e6:.1f} MB"
)
