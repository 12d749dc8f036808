# yaml-language-server: $schema=qnet.schema.json
#
# qnet check FILE            validates this and shows the plan
# qnet run FILE --out DIR    runs it in one process; add -n 12 for one rank per agent
# qnet report DIR            writes a page, plots and CSV files
#
# Paths are relative to this file. Keys that are omitted get defaults.

# The communication graph. Also {file: links.csv}, {edges: [[a, b], [b, c]]}, or a kind such as torus or star.
graph:
  kind: ring
  agents: 12

# The constraint on the agents' estimates: consensus, or a smooth, coupled or matrix subspace.
subspace:
  kind: consensus

# Each agent's cost function. For data of your own: {kind: softmax, data: train.csv, batch: 16}.
problem:
  kind: regression
  dim: 5

# Leave out algorithm and run.iterations, and qnet chooses them so that the run converges.
algorithm:
  kind: diffusion
  step: 0.005       # μ: smaller is slower, and ends nearer the optimum and the closed form

# optimizer: {kind: momentum, momentum: 0.9}   # the local step: sgd (the default), momentum or adamw

# Maps floats to integers. {kind: none} sends the floats themselves.
quantizer:
  kind: anq
  omega: 0          # 0 is uniform; a larger ω takes fewer bits and adds error

# Encodes integers as bytes. {kind: adaptive} learns their frequencies.
code:
  kind: terminator
  base: 2

run:
  iterations: 4000
  repeats: 10       # independent runs, which give the report its bands
  seed: 1

# To compare, uncomment either or both. Every case runs at every point of the sweep.
# cases:
#   quantized: {}
#   float32: {quantizer: {kind: none, precision: float32}}
# sweep:
#   algorithm.step: [0.01, 0.005]
