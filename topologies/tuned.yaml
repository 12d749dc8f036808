# Tuned for the fewest payload bytes within 0.5 dB of the original.
#               MSD, dB  worse by  payload wire, est.    fewer  scheme
# original       -29.88   0.00 dB  3.58 MB     134 MB    1.00×  diffusion + anq + terminator
# tuned          -29.51   0.37 dB   161 kB     130 MB   22.28×  error-feedback + deadzone + adaptive
# uncompressed   -30.32  -0.44 dB  26.6 MB     157 MB    0.13×  diffusion + floats
# Means over 8 held-out seeds; bytes are those of one repeat.
graph: {kind: file, file: reference/graph.edgelist}
subspace: {kind: matrix, basis: reference/basis.csv, weights: reference/weights.csv, hops: 1}
problem: {kind: regression, targets: reference/targets.csv, regressor_variance: reference/regressor_variance.csv,
  noise_variance: reference/noise_variance.csv, seed: 0}
algorithm: {kind: error-feedback, step: 0.01, mixing: 0.951, local_steps: 1, damping: 0.919, gain: 0.119, trigger: 0.122}
quantizer: {kind: deadzone, width: 0.109, threshold: 0.856}
code: {kind: adaptive, learn_up_to: 65536}
run: {iterations: 2000, repeats: 100, seed: 1}
