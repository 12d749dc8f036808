graph: {kind: star, agents: 3}
code: adaptive
run: {iterations: 20, capture: 1}
cases:
  learner:
    problem:
      kind: least-squares
      data: {x: [[1, 20], [3, 50], [0, 10], [2, 20], [4, 70], [1, 90], [5, 30]], y: [1, 2, 0, 3, 5, 4, 2]}
      batch: 1
  scaled:
    problem: {kind: average, values: [[1, 2.0e-6, 3], [0, 0, 1], [3, 1.0e-6, 4]]}
    quantizer: deadzone
  sampler:
    problem: {kind: gaussian, data: {x: [[1, 2], [3, 5], [0, 1], [2, 2]]}}
    algorithm: {kind: qlsd-plus, step: 0.0078125, downlink: quantized}
    quantizer: {kind: qsgd, levels: 4}
