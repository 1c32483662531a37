# @package _global_
# agent=fastsac on a task that a CPU can run. None of its published tasks is one.
defaults:
  - override /agent: fastsac
  - override /tuned: none

paper: fastsac
agent:
  _settings_for_: fastsac
eval:
  every: 100_000
