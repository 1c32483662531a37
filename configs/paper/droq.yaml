# @package _global_
# agent=droq, as in its published runs.
#
# Departures, beside those of the agent's file:
# - The tasks of gymnasium are v5, where the published runs have v4.
# - Each evaluation has 10 episodes, where a published point appears to be one.
defaults:
  - override /agent: droq
  - override /tuned: none

paper: droq
steps: 999_960
agent:
  _settings_for_: droq
eval:
  every: 16_666
