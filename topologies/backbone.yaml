# A smooth model over a sparse backbone, where no one-hop A exists and so neighbours relay.
# The links are Abilene's (Internet Topology Zoo). For more graphs: pip install topohub, then --set graph.file=...
graph:
  edges:
    - [Seattle, Sunnyvale]
    - [Seattle, Denver]
    - [Sunnyvale, Los Angeles]
    - [Sunnyvale, Denver]
    - [Los Angeles, Houston]
    - [Denver, Kansas City]
    - [Kansas City, Houston]
    - [Kansas City, Indianapolis]
    - [Houston, Atlanta]
    - [Indianapolis, Atlanta]
    - [Indianapolis, Chicago]
    - [Atlanta, Washington DC]
    - [Chicago, New York]
    - [Washington DC, New York]
subspace:  {kind: smooth, rank: 2, hops: 2}
problem:   {kind: regression, dim: 5}
algorithm: {kind: diffusion, step: 0.002}
run:       {iterations: 10000, repeats: 10, seed: 1}
