name: multitask
num_envs: ${refrl.count:${.tasks}}  # a multiple of the number of tasks
