# @package _global_
# Jobs on a Ray of this machine's own, or on the cluster at hydra.launcher.ray.init.address.
defaults:
  - override /hydra/launcher: ray

launcher:
  jobs: auto  # at once; auto is as for joblib on this machine, and all that fit on a cluster
hydra:
  mode: MULTIRUN
