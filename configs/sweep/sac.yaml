# @package _global_
defaults:
  - custom
  - override /agent: sac

hydra:
  sweeper:
    params:
      agent.lr: tag(log, interval(1e-4, 3e-3))
      agent.gamma: choice(0.95, 0.98, 0.99, 0.995)
      agent.tau: tag(log, interval(0.002, 0.05))
      agent.batch_size: choice(128, 256, 512)
