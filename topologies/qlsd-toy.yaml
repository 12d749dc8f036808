# The Gaussian toy of the QLSD slides: 20 clients whose means differ, in 50 dimensions, with
# minibatches of a tenth. Plain QLSD beside its two variance-reduced forms, at s = 2^4, 2^8 and 2^16.
graph:     {kind: star, agents: 21}
problem:   {kind: gaussian, data: gaussian-toy, batch: 0.1}
algorithm: {kind: qlsd, step: 2.0e-5, burn_in: 1000, thin: 10}
quantizer: {kind: qsgd}
code:      {kind: adaptive}
run:       {iterations: 21000, repeats: 4, seed: 1}
cases:
  qlsd:      {}
  qlsd-star: {algorithm.kind: qlsd-star}
  qlsd-plus: {algorithm.kind: qlsd-plus}
sweep:
  quantizer.levels: [16, 256, 65536]
