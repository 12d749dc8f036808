graph: {kind: complete, agents: 4}
subspace: {kind: consensus, weights: metropolis}
problem: {kind: regression, dim: 130, seed: 0}
algorithm: {kind: sharded, step: 0.002, mixing: 1.0, local_steps: 4, outer_rate: adaptive, max_outer_rate: 3.0,
  error_decay: 0.95, threshold: 2.0, broadcast_threshold: 2.0}
optimizer: {kind: sgd, momentum: 0.0, nesterov: false}
quantizer:
  kind: per-segment
  then: {kind: relative, threshold: 2.0}
  segments: {}
code: {kind: adaptive, learn_up_to: 65536, blocks_from: 4096}
run: {iterations: 20, repeats: 1, seed: 0, checkpoint_seconds: 120.0, timeout: 60.0, patience: 3600.0, survive: false,
  threads: 1, evaluations: 20, capture: 1}
