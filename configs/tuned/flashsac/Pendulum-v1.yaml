# @package _global_
# With SAC's file, the run would end with the recipe's warm-up.
steps: 5000
agent:
  warmup_steps: 1000
eval:
  every: 1000
