# @package _global_
# TD-MPC2 with the 5M model: Hansen et al. 2024, arXiv 2310.16828, as in
# github.com/nicklashansen/tdmpc2. agent=tdmpc2 has that code's settings for DeepMind Control.
#
# Departures from the paper:
# - MuJoCo is 4, where the paper's release pins 2.3.1.
# - The entropy term is that of the present official code. The first release, which made the
#   published curves, kept the tanh correction in it.
# - The critics' dropout is off in targets and in planning. In the first release it stayed on.
# - A transition can be sampled as soon as its window is complete, not only once its episode is.
# - Outside DeepMind Control the discount is 0.99. That code lowers it for episodes of under 500
#   steps.
defaults:
  - override /agent: tdmpc2
  - override /buffer: sequence
  - override /tuned: none

paper: tdmpc2_2024
steps: 4_000_000
agent:
  _settings_for_: tdmpc2
  model_size: 5
  rho: ${refrl.if_dmc:${env.id},${env.tasks},0.5,0.7}
  gamma: ${refrl.if_dmc:${env.id},${env.tasks},null,0.99}
buffer:
  capacity: 1_000_000
eval:
  every: 100_000
