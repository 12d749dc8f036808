graph: {kind: complete, agents: 4}
subspace: {kind: consensus, weights: metropolis}
problem: {kind: regression, dim: 3, drift_variance: 0.001, seed: 0}
algorithm: {kind: exact-diffusion, step: 0.05, mixing: 0.7, local_steps: 2, delay_rounds: 1, links: sparse, output_averaging: 0.3,
  damping: 0.8181818181818181, integral: 1.0, mixing_momentum: 0.5}
optimizer: {kind: sgd, momentum: 0.0, nesterov: false}
quantizer: {kind: anq, omega: 0.0, eta: adaptive}
code: {kind: adaptive, learn_up_to: 65536, blocks_from: 4096}
run: {iterations: 20, repeats: 1, seed: 0, checkpoint_seconds: 120.0, timeout: 60.0, patience: 3600.0, survive: false,
  threads: 1, evaluations: 20, capture: 1}
