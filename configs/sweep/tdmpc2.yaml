# @package _global_
defaults:
  - custom
  - override /agent: tdmpc2

hydra:
  sweeper:
    params:
      agent.lr: tag(log, interval(1e-4, 2e-3))
      agent.tau: tag(log, interval(0.005, 0.05))
      agent.horizon: choice(2, 3, 5)
      agent.rho: interval(0.3, 0.9)
      agent.entropy_coef: tag(log, interval(1e-5, 1e-2))
