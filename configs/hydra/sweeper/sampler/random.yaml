_target_: optuna.samplers.RandomSampler
seed: null  # null is sweep.seed
