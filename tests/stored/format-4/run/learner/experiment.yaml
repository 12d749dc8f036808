graph: {kind: star, agents: 3}
subspace: {kind: consensus, weights: metropolis}
problem:
  kind: least-squares
  data:
    kind: arrays
    x:
    - [1.0, 20.0]
    - [3.0, 50.0]
    - [0.0, 10.0]
    - [2.0, 20.0]
    - [4.0, 70.0]
    - [1.0, 90.0]
    - [5.0, 30.0]
    y: [1.0, 2.0, 0.0, 3.0, 5.0, 4.0, 2.0]
  scale: 1.0
  seed: 0
  weighting: rows
  batch: 1
  prior_precision: 0.0
  ridge: 0.0
  unlabelled: 0
  intercept: false
algorithm: {kind: exact-diffusion, step: 0.8164965809277259, mixing: 1.0, local_steps: 1, preconditioner: full,
  max_step_curvature: 1.0, variance_reduction: true, damping: 0.8181818181818181, integral: 1.0}
optimizer: {kind: sgd, momentum: 0.0, nesterov: false}
quantizer: {kind: anq, omega: 0.0, eta: adaptive}
code: {kind: adaptive, learn_up_to: 65536, blocks_from: 4096}
run: {iterations: 20, repeats: 1, seed: 0, checkpoint_seconds: 120.0, timeout: 60.0, patience: 3600.0, survive: false,
  threads: 1, evaluations: 20, capture: 1}
