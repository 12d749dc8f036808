"""Graphs, subspaces, and the design and validation of the combination matrix A."""
