# @package _global_
# The shortest wait for a good score on a CPU. SAC has its settings in hardware/fast/.
precision: auto
