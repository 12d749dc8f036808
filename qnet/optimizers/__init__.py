"""Local optimizers, which turn a gradient into a step, and schedules of the step size."""
