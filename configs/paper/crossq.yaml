# @package _global_
# agent=crossq, as in its published runs.
#
# Departures, beside those of the agent's file:
# - The tasks of gymnasium are v5, where the published runs have v4.
defaults:
  - override /agent: crossq
  - override /tuned: none

paper: crossq
agent:
  _settings_for_: crossq
eval:
  every: 2_000
