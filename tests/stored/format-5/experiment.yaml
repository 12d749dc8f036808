graph: {kind: complete, agents: 4}
code: adaptive
run: {iterations: 20, capture: 1}
cases:
  tracker:
    problem: {kind: regression, dim: 3, drift_variance: 0.001}
    algorithm:
      {kind: exact-diffusion, step: 0.05, local_steps: 2, delay_rounds: 1, links: sparse, mixing_momentum: 0.5, output_averaging: 0.3}
  capped:
    problem: {kind: regression, dim: 30}
    algorithm: {kind: choco, step: 0.005}
    quantizer: {max_message_bytes: 6}
  sharded:
    problem: {kind: regression, dim: 130}
    algorithm: {kind: sharded, step: 0.002, local_steps: 4}
