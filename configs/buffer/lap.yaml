# Fujimoto et al. 2020, arXiv 2007.06049.
defaults:
  - replay

name: lap
_target_: refrl.buffers.LapBuffer
alpha: 0.4  # the power of the priorities
min_priority: 1.0  # also the threshold of the critics' Huber loss
max_priority: null  # a ceiling on the absolute TD error
