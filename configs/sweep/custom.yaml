# @package _global_
# A search of the ranges on the command line. The other spaces start from this file.
defaults:
  - override /hydra/sweeper: optuna

sweep:
  trials: 30
  seed: 1  # of the sampler; `seed` lists those that each trial is scored over
  prune: false  # true ends a trial early if it lags behind the finished ones
hydra:
  mode: MULTIRUN
  sweeper:
    n_jobs: 0  # trials at once; 0 is as many as launcher.jobs has room for
