# A small neural network, trained by eight agents whose labels are unevenly distributed. Needs the extra 'torch'.
# For Fashion-MNIST: sudo apt-get install dataset-fashion-mnist, then --set problem.data=fashion-mnist --set problem.holdout=null
graph:     {kind: exponential, agents: 8}
problem:   {kind: torch, hidden: [32], data: digits, split: {kind: dirichlet, alpha: 0.5}, batch: 32, holdout: 0.2}
algorithm: {kind: choco, step: 0.1}
quantizer: {kind: deadzone}
code:      {kind: adaptive}
run:       {iterations: 2000, seed: 1}
