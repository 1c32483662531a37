defaults:
  - replay

name: sequence
_target_: refrl.buffers.SequenceBuffer
