graph: {kind: star, agents: 3}
subspace: {kind: consensus, weights: metropolis}
problem:
  kind: average
  scale: 1.0
  seed: 0
  weighting: agents
  values:
  - [1.0, 2.0e-06, 3.0]
  - [0.0, 0.0, 1.0]
  - [3.0, 1.0e-06, 4.0]
algorithm: {kind: exact-diffusion, step: 0.8124289007165144, mixing: 0.9900610780791662, local_steps: 1, preconditioner: diagonal,
  max_step_curvature: 1.0, damping: 1.0, integral: 1.0}
optimizer: {kind: sgd, momentum: 0.0, nesterov: false}
quantizer: {kind: deadzone, width: adaptive, threshold: 1.0}
code: {kind: adaptive, learn_up_to: 65536, blocks_from: 4096}
run: {iterations: 20, repeats: 1, seed: 0, checkpoint_seconds: 120.0, timeout: 60.0, patience: 3600.0, survive: false,
  threads: 1, evaluations: 20, capture: 1}
