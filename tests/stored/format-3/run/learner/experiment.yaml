graph: {kind: star, agents: 3}
subspace: {kind: consensus, weights: metropolis}
problem:
  kind: average
  scale: 1.0
  seed: 0
  values:
  - [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]
  - [0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 2.0]
  - [3.0, 1.0, 4.0, 1.0, 5.0, 9.0, 2.0]
algorithm: {kind: beer, step: 0.0625, mixing: 0.7500000000000002, local_steps: 1, damping: 1.0}
optimizer:
  kind: adamw
  betas: [0.9, 0.999]
  eps: 1.0e-08
  weight_decay: 0.0
quantizer: {kind: anq, omega: 0.0, eta: 0.016703827619526525}
code: {kind: adaptive, learn_up_to: 65536, blocks_from: 4096}
outages: {probability: 0.25, period: 1}
run: {iterations: 20, repeats: 1, seed: 0, checkpoint_seconds: 120.0, timeout: 60.0, patience: 3600.0, survive: false,
  threads: 1, evaluations: 20, capture: 1}
