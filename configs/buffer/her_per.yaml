# Hindsight replay that draws by priority.
defaults:
  - per
  - her
  - _self_

name: her_per
_target_: refrl.buffers.PrioritizedHindsightBuffer
