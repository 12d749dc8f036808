"""The two networks of the training benchmarks."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY_SIZE = 96  # printable ASCII, and one token for every other character
CONTEXT_LENGTH = 32
HEAD_COUNT = 4


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_input = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.attention_output = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.attention_input(x).unflatten(2, (3, HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attention_output(heads.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    """A causal character model."""

    def __init__(self, width: int = 64, depth: int = 2) -> None:
        super().__init__()
        self.token_embedding = nn.Parameter(0.1 * torch.randn(VOCABULARY_SIZE, width))
        self.position_embedding = nn.Parameter(0.1 * torch.randn(CONTEXT_LENGTH, width))
        blocks = [TransformerBlock(width) for _ in range(depth)]
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, VOCABULARY_SIZE))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(functional.embedding(tokens, self.token_embedding) + self.position_embedding)


def build_convolutional_network() -> nn.Module:
    """Return a classifier of 28 × 28 images: three strided convolutions with BatchNorm, two linear layers."""
    layers: list[nn.Module] = []
    for input_channels, output_channels in itertools.pairwise((1, 16, 32, 64)):
        convolution = nn.Conv2d(input_channels, output_channels, 3, stride=2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(output_channels), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, 64), nn.ReLU(), nn.Linear(64, 10))
