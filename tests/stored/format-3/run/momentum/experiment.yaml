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
algorithm: {kind: exact-diffusion, step: 0.0625, mixing: 1.0, local_steps: 1, damping: 0.8999999999999999, integral: 1.0}
optimizer: {kind: sgd, momentum: 0.5, nesterov: false}
quantizer:
  kind: per-segment
  then: {kind: qsgd, levels: 6}
  segments:
    weight: [2, 2]
    bias: [3]
code: {kind: adaptive, learn_up_to: 65536, blocks_from: 4096}
run: {iterations: 20, repeats: 1, seed: 0, checkpoint_seconds: 120.0, timeout: 60.0, patience: 3600.0, survive: false,
  threads: 1, evaluations: 20, capture: 1}
