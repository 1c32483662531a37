_target_: optuna.samplers.NSGAIISampler
seed: null  # null is sweep.seed

# Null is Optuna's default.
population_size: null
mutation_prob: null
crossover_prob: null
swapping_prob: null
constraints_func: null
