# @package _global_
defaults:
  - custom
  - override /agent: ppo

hydra:
  sweeper:
    params:
      agent.lr: tag(log, interval(5e-5, 3e-3))
      agent.gamma: choice(0.95, 0.98, 0.99, 0.995)
      agent.gae_lambda: interval(0.8, 0.99)
      agent.clip_range: interval(0.1, 0.4)
      agent.entropy_coef: tag(log, interval(1e-6, 3e-2))
      agent.epochs: choice(4, 10, 20)
