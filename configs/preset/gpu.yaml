# @package _global_
# Many envs and large batches. Each agent has its settings in hardware/gpu/.
