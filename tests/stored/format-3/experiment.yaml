graph: {kind: star, agents: 3}
code: adaptive
run: {iterations: 20, capture: 1}
cases:
  learner:
    problem: {kind: average, values: [[1, 2, 3, 4, 5, 6, 7], [0, 0, 0, 1, 1, 1, 2], [3, 1, 4, 1, 5, 9, 2]]}
    algorithm: {kind: beer, step: 0.0625}
    optimizer: adamw
    outages: {probability: 0.25}
  momentum:
    problem: {kind: average, values: [[1, 2, 3, 4, 5, 6, 7], [0, 0, 0, 1, 1, 1, 2], [3, 1, 4, 1, 5, 9, 2]]}
    algorithm: {kind: exact-diffusion, step: 0.0625}
    optimizer: {momentum: 0.5}
    quantizer: {kind: per-segment, then: qsgd, segments: {weight: [2, 2], bias: [3]}}
  sampler:
    problem: {kind: gaussian, data: {x: [[1, 2], [3, 5], [0, 1], [2, 2]]}}
    algorithm: {kind: qlsd-plus, step: 0.0078125, downlink: quantized}
    quantizer: {kind: qsgd, levels: 4}
