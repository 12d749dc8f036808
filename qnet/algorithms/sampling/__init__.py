"""Samplers of a posterior whose data stay with the agents, and their centralized baselines."""
