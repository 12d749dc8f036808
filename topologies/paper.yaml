# The experiment of Nassif et al., "Finite bit quantization for decentralized learning under subspace
# constraints": three step sizes, each with a uniform (ω = 0) and a non-uniform quantizer.
graph:     {file: reference/graph.edgelist}
subspace:  {kind: matrix, basis: reference/basis.csv, weights: reference/weights.csv}
problem:
  kind: regression
  targets: reference/targets.csv
  regressor_variance: reference/regressor_variance.csv
  noise_variance: reference/noise_variance.csv
algorithm: {kind: diffusion}
quantizer: {kind: anq, eta: paper}
code:      {kind: terminator, base: 2}
run:       {repeats: 100, seed: 1}
cases:
  step 0.01:  {algorithm.step: 0.01,  run.iterations: 2000}
  step 0.005: {algorithm.step: 0.005, run.iterations: 4000}
  step 0.001: {algorithm.step: 0.001, run.iterations: 20000}
sweep:
  quantizer.omega: [0, paper]
