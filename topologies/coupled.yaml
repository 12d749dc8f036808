# Coupled estimation: five substations each estimate the parts of a grid's state that they touch.
graph:
  edges: [[north, centre], [centre, east], [centre, south], [south, west], [west, north], [east, south]]
subspace:
  kind: coupled
  blocks:
    core:     {size: 3, agents: [north, centre, east, south]}
    harbour:  {size: 2, agents: [south, west]}
    uplands:  {size: 2, agents: [north, west]}
    industry: {size: 1, agents: [centre, east]}
problem:   {kind: regression}
algorithm: {kind: diffusion, step: 0.002}
run:       {iterations: 10000, repeats: 10, seed: 1}
