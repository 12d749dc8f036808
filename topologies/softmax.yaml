# Heterogeneous softmax: ten agents on a ring, each with the images of one label.
# For Fashion-MNIST: sudo apt-get install dataset-fashion-mnist, then --set problem.data=fashion-mnist --set problem.holdout=null
graph:     {kind: ring, agents: 10}
problem:   {kind: softmax, data: digits, split: label, batch: 16, ridge: 0.001, holdout: 0.2}
algorithm: {kind: exact-diffusion, step: 0.05}
quantizer: {kind: deadzone}
code:      {kind: adaptive}
run:       {iterations: 3000, seed: 1}
