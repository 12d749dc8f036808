"""Trains a PyTorch model over the network from the caller's own loop."""

from qnet.torch.optimizer import DecentralizedOptimizer

__all__ = ["DecentralizedOptimizer"]
