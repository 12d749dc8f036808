# The schemes that `qnet tune` selected for each task of savings.py.
# The first scheme of a task is the one that is checked against its target saving.
regression, μ = 0.01:
  tuned, no local steps:
    algorithm: {kind: error-feedback, step: 0.01, mixing: 0.985, damping: 0.866, gain: 0.189, trigger: 0.0805}
    quantizer: {kind: deadzone, width: 0.0812, threshold: 0.97}
    code: adaptive
  float32, no local steps:
    algorithm: {kind: diffusion, step: 0.01}
    quantizer: {kind: none, precision: float32}
    code: adaptive
regression, μ = 0.001:
  tuned, no local steps:
    algorithm: {kind: error-feedback, step: 0.001, mixing: 0.763, damping: 0.891, gain: 0.0718, trigger: 0.0206}
    quantizer: {kind: deadzone, width: 0.0195, threshold: 0.905}
    code: adaptive
  float32, 2 local steps:
    algorithm: {kind: diffusion, step: 0.001, local_steps: 2}
    quantizer: {kind: none, precision: float32}
    code: adaptive
tracking:
  tuned for the wire:
    algorithm:
      {kind: exact-diffusion, step: 0.0175, mixing: 1.0, integral: 1.0, local_steps: 5, links: sparse,
       mixing_momentum: 0.721, output_averaging: 0.117}
    quantizer: {kind: deadzone, width: 0.00481, threshold: 1.0}
    code: adaptive
MNIST softmax:
  tuned, 30 local steps:
    algorithm: {kind: exact-diffusion, step: 0.05, mixing: 1.0, local_steps: 30, damping: 0.813, integral: 1.0}
    quantizer: {kind: deadzone, width: 0.0484, threshold: 0.95}
    code: adaptive
  tuned, no local steps:
    algorithm: {kind: error-feedback, step: 0.05, mixing: 0.802, damping: 0.79, gain: 0.143, trigger: 0.618}
    quantizer: {kind: deadzone, width: 0.647, threshold: 0.949}
    code: adaptive
  float32, 30 local steps:
    algorithm: {kind: exact-diffusion, step: 0.05, local_steps: 30}
    quantizer: {kind: none, precision: float32}
    code: adaptive
