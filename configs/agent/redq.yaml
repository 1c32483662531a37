# @package _global_
# REDQ (Chen et al. 2021, arXiv 2101.05779): SAC with 20 critic updates for each step, and ten
# critics that learn from the lower of a random two.
#
# Departures from its authors' code:
# - The rate and the entropy target are those of CrossQ's version of it, which the published curves
#   appear to come from. Its authors have a rate of 3e-4, and a target for each task.
defaults:
  - sac
  - _self_

agent:
  name: redq
  updates_per_step: 20
  policy_delay: 20
  num_critics: 10
  target_reduction: random_pair
  actor_reduction: mean
  glorot_init: true
  lr: 1.0e-3
  warmup_steps: 5000
