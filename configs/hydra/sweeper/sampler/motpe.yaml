# Optuna has joined this sampler with its TPE.
defaults:
  - tpe
