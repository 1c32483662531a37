# The keys of a search, as Hydra's Optuna sweeper names them. runner/sweeps/search.py reads them.
defaults:
  - sampler: tpe
  - _self_

_target_: refrl.OptunaSweeper  # only a name, by which a search is told from a grid
params: null  # the space
custom_search_space: null  # module.function, which gets the config and each Optuna trial
n_trials: 20  # sweep.trials takes its place
n_jobs: 2  # the most trials at once; 0 is as many as launcher.jobs has room for

# These have no effect, or are refused.
direction: maximize
study_name: null
max_failure_rate: 0.0
storage: null
search_space: null
