# The paper's scheme at its best step, on the reference network, where the optimum drifts.
# `qnet tune topologies/tracking.yaml --within 0.5dB --objective wire --out tuned.yaml` needs far fewer messages.
graph:     {file: reference/graph.edgelist}
subspace:  {kind: matrix, basis: reference/basis.csv, weights: reference/weights.csv}
problem:
  kind: regression
  targets: reference/targets.csv
  regressor_variance: reference/regressor_variance.csv
  noise_variance: reference/noise_variance.csv
  drift_variance: 3e-5
algorithm: {kind: diffusion, step: 0.009}
quantizer: {kind: anq, omega: 0, eta: paper}
run:       {iterations: 3000, repeats: 30}
