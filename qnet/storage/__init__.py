"""Ledgers, checkpoints and the run directory. Each format is written and read in one module."""
