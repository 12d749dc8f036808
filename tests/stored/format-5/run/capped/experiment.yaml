graph: {kind: complete, agents: 4}
subspace: {kind: consensus, weights: metropolis}
problem: {kind: regression, dim: 30, seed: 0}
algorithm: {kind: choco, step: 0.005, mixing: 0.5315702479338843, local_steps: 1, damping: 0.8181818181818181}
optimizer: {kind: sgd, momentum: 0.0, nesterov: false}
quantizer: {kind: anq, max_message_bytes: 6, max_components: 16, omega: 0.0, eta: adaptive}
code: {kind: adaptive, learn_up_to: 65536, blocks_from: 4096}
run: {iterations: 20, repeats: 1, seed: 0, checkpoint_seconds: 120.0, timeout: 60.0, patience: 3600.0, survive: false,
  threads: 1, evaluations: 20, capture: 1}
