name: replay
_target_: refrl.buffers.ReplayBuffer
capacity: 1_000_000  # rows, over all envs
n_step: 1
device: auto  # auto, cpu or cuda
save: null  # a file to write the experience to at the end
load: []  # files to start from
