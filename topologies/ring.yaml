# A dozen agents on a ring learn one regression model, with the paper's scheme.
graph:     {kind: ring, agents: 12}
problem:   {kind: regression, dim: 5}
algorithm: {kind: diffusion, step: 0.002}
quantizer: {kind: anq, eta: paper}
code:      {kind: terminator, base: 2}
run:       {iterations: 30000, seed: 1}
