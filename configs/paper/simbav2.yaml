# @package _global_
# agent=simbav2, as in its published runs.
#
# Departures, beside those of the agent's file:
# - The tasks of gymnasium are v5, where the published runs have v4.
defaults:
  - override /agent: simbav2
  - override /tuned: none

paper: simbav2
schedule_steps: 1_000_000
agent:
  _settings_for_: simbav2
eval:
  every: 10_000
