# Schaul et al. 2016, arXiv 1511.05952.
defaults:
  - replay

name: per
_target_: refrl.buffers.PrioritizedBuffer
rank_based: false  # true draws by the rank of the TD error, and false by its size
alpha: ${refrl.if:${.rank_based},0.7,0.6}  # the power of the priorities
beta: ${refrl.if:${.rank_based},0.5,0.4}  # rises to 1 at the last step, or at schedule_steps
max_priority: null  # a ceiling on the absolute TD error
sort_every: 1000  # updates between sorts, if rank_based
