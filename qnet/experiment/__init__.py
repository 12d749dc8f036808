"""Reads an experiment's YAML, validates it, and resolves it into a plan."""
