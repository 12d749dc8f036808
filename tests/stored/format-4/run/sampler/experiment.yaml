graph: {kind: star, agents: 3}
subspace: {kind: consensus, weights: metropolis}
problem:
  kind: gaussian
  data:
    kind: arrays
    x:
    - [1.0, 2.0]
    - [3.0, 5.0]
    - [0.0, 1.0]
    - [2.0, 2.0]
  scale: 1.0
  seed: 0
  weighting: rows
  prior_precision: 0.0
algorithm: {kind: qlsd-plus, step: 0.0078125, thin: 1, precision: float32, participation: 1.0, downlink: quantized,
  refresh: 100, memory_rate: 0.8888888888888888}
quantizer: {kind: qsgd, levels: 4}
code: {kind: adaptive, learn_up_to: 65536, blocks_from: 4096}
run: {iterations: 20, repeats: 1, seed: 0, checkpoint_seconds: 120.0, timeout: 60.0, patience: 3600.0, survive: false,
  threads: 1, evaluations: 20, capture: 1}
