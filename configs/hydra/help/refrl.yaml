app_name: refrl
header: ""
footer: ""
template: |
  refrl trains a reinforcement-learning agent on a gymnasium env.

  Examples (installed, `refrl-train` stands for `python train.py`):
    python train.py agent=sac buffer=per                  # Pendulum-v1, in a minute or two
    python train.py agent=td3 env=HalfCheetah-v5 steps=1e6 seed=3
    python train.py agent=ppo env=CartPole-v1
    python train.py agent=tdmpc2 env=walker-walk
    python train.py env=custom env.id=my_module:MyEnv +env.kwargs.size=5
    python train.py -m agent=sac,td3 seed=1,2,3 out=sweeps/a
    python train.py -m agent=ppo sweep=ppo seed=1,2 launcher=joblib  # a search for settings

  Choices:
    agent   sac, td3, ppo or tdmpc2, or a variant: ppo_lstm, td3_bc, droq, redq, crossq, simba,
            simbav2, xqc, flashsac, fasttd3, fastsac or ppo_rsl
    buffer  replay, per, lap, her or her_per for sac and td3; rollout for ppo; sequence, per or
            lap for tdmpc2
    env     a gymnasium id, a DeepMind Control task such as walker-walk, custom or multitask
    paper   a paper's settings: sac_2018, td3_2018, ppo_2017, td3_2020, per_2016, lap_2020,
            tdmpc2_2024, or the name of a variant from droq on
    preset  gpu, for many envs and large batches; fast, for SAC's shortest wait on a CPU
    tuned   none, to leave out the settings that were tuned for the task
    collector  ray, to step slow envs in collector.workers=8 other processes or machines

  For sweeps:
    launcher  joblib, slurm, submitit_local or ray; launcher.jobs=4 runs four at once
    sweep     sac, td3, ppo, tdmpc2 or custom: the space to search, for sweep.trials=30

  A run writes to a new folder under outputs/, or to out=FOLDER.
  The same command with the same out continues it.
  docs/extending.md shows how to add your own networks, optimizers and hooks.

  Set any key below as key=value, such as agent.lr=1e-3. To see another agent's keys,
  add it to this command: python train.py agent=ppo --help

  $CONFIG
