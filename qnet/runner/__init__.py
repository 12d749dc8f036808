"""Runs experiments: launching ranks, preflight checks, the iteration loop, sweeps and resuming."""
