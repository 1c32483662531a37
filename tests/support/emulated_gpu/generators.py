"""CUDA's generators. Their numbers differ from a CPU's, and their state has another size."""

from contextlib import contextmanager

import torch

from emulated_gpu.state import GPU, is_on_gpu, plain_torch

HostGenerator = torch.Generator


class Generator(HostGenerator):
    """Stands in for `torch.Generator`."""

    device = GPU

    def __new__(cls, device="cpu"):
        on_gpu = torch.device(device).type == "cuda"
        return super().__new__(cls) if on_gpu else HostGenerator(device)

    def __init__(self, device):
        self.manual_seed(0)

    def manual_seed(self, seed):
        self._seed, self._draws = seed % 2**63, 0
        return self

    def get_state(self):
        return torch.tensor([self._seed, self._draws]).view(torch.uint8)

    def set_state(self, state):
        if is_on_gpu(state) or state.shape != (16,):
            raise RuntimeError("A CUDA generator's state is 16 bytes on the host")
        self._seed, self._draws = state.clone().view(torch.int64).tolist()

    def next_seed(self):
        self._draws += 1
        return hash((self._seed, self._draws)) % 2**32

    def for_one_draw(self):
        return HostGenerator().manual_seed(self.next_seed())


GLOBAL = Generator(GPU)


@contextmanager
def drawing_globally(moves_on=True):
    """torch's global generator follows the GPU's, and the CPU's is left where it was."""
    with plain_torch():
        before = torch.get_rng_state()
    torch.default_generator.manual_seed(GLOBAL.next_seed() if moves_on else 0)
    try:
        yield
    finally:
        with plain_torch():
            torch.set_rng_state(before)
