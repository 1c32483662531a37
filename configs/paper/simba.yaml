# @package _global_
# agent=simba, as in its published runs.
defaults:
  - override /agent: simba
  - override /tuned: none

paper: simba
steps: 500_000
agent:
  _settings_for_: simba
eval:
  every: 10_000
