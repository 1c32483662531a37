# @package _global_
# agent=simbav2 with a critic that is 128 wide, as in its published runs.
#
# Departures, beside those of the agent's file:
# - That the published runs changed nothing but the critic's width is an inference.
defaults:
  - override /agent: simbav2
  - override /tuned: none

paper: simbav2_128
schedule_steps: 1_000_000
agent:
  _settings_for_: simbav2
  critic_network: {width: 128}
eval:
  every: 10_000
