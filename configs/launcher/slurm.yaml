# @package _global_
# A SLURM job array. A job that reaches its time limit saves, is requeued and continues.
defaults:
  - override /hydra/launcher: submitit_slurm

launcher:
  jobs: auto  # at once; auto leaves it to SLURM
hydra:
  mode: MULTIRUN
  launcher:
    name: refrl
    partition: null
    cpus_per_task: 4
    gpus_per_node: null
    mem_gb: 16
    timeout_min: 240
    signal_delay_s: 300  # how long before the time limit a job starts to save
    max_num_timeout: 100  # how often a job may be requeued
