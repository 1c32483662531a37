# The env's keys for an Atari id: the preprocessing of Mnih et al. (2015). A step is four frames.
kwargs:
  frameskip: 1  # AtariPreprocessing skips frames itself, and keeps the brighter of the last two.
wrappers:
  - refrl.envs.atari:RandomStart
  - id: gymnasium.wrappers:AtariPreprocessing
    kwargs: {noop_max: 0, frame_skip: 4, screen_size: 84}
train_wrappers:
  - refrl.envs.atari:EndAtLostLife
  - id: gymnasium.wrappers:ClipReward
    kwargs: {min_reward: -1, max_reward: 1}
history: 4
