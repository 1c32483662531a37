# Andrychowicz et al. 2017, arXiv 1707.01495, with its strategy "future".
defaults:
  - replay

name: her
_target_: refrl.buffers.HindsightBuffer
_like_: replay  # It serves the agents that take this one.
relabel_share: 0.8  # the chance that a sample gets a new goal
lookahead: null  # decisions from which that goal is drawn; null is the time limit, or 1000
