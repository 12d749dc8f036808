"""Diagnostics of a sampler's draws: convergence, calibration, and the distance from a reference run.

The potential and the predictions need the data, which are read again from the paths that the run used.
User code (`problem.factory`) is executed only if `run_code` is true.
"""
