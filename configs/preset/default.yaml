# @package _global_
# No settings for a kind of hardware.
