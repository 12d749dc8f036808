"""Shared foundations: errors, the registry of kinds, row layout, keyed randomness and compiled kernels."""
