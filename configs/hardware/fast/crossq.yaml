# @package _global_
# It keeps its own settings, and takes none of those that were tuned for SAC.
