# The slides' heterogeneous softmax, on Fashion-MNIST in place of FEMNIST: 50 clients with 40 images of
# two labels each. QLSD++ as published at three s, and then with its downlink quantized too.
# For the data: sudo apt-get install dataset-fashion-mnist
graph:     {kind: star, agents: 51}
problem:
  kind: softmax
  data: fashion-mnist
  rows: 2000
  split: {kind: label, labels: 2}
  batch: 0.1
  prior_precision: 1000
algorithm: {kind: qlsd-plus, step: 5.0e-6, burn_in: 1000, thin: 5}
quantizer: {kind: qsgd}
code:      {kind: adaptive}
run:       {iterations: 4000, seed: 1, evaluations: 1}
cases:
  reference:       {quantizer: {kind: none, precision: float32}}
  s=2^4:           {quantizer.levels: 16}
  s=2^8:           {quantizer.levels: 256}
  s=2^16:          {quantizer.levels: 65536}
  s=2^4 both ways: {quantizer.levels: 16, algorithm.downlink: quantized}
