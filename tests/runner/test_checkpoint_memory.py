"""A checkpoint is saved and loaded with no second copy of the buffer."""

import subprocess
import sys

import pytest

# Only private memory counts. The system drops a mapped file's pages when it needs the room.
PROGRAM = """
import sys, threading, torch
from refrl.buffers import ReplayBuffer
from refrl.runner.output.record import CHECKPOINT

def private_bytes():
    return 1024 * int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])

obs = torch.ones(1, 500)
flag = torch.zeros(1, dtype=torch.bool)
buffer = ReplayBuffer(100_000)
buffer.add(dict(
    obs=obs, next_obs=obs, action=obs[:, :1], reward=obs[:, 0], terminated=flag, truncated=flag
))
seen, done = [private_bytes()], threading.Event()

def watch():
    while not done.wait(0.001):
        seen.append(private_bytes())

threading.Thread(target=watch).start()
CHECKPOINT.save(sys.argv[1], {"buffer": buffer.state_dict()})
saved = CHECKPOINT.load(sys.argv[1])
buffer.load_state_dict(saved["buffer"])
seen.append(private_bytes())
done.set()
print((max(seen) - seen[0]) / buffer.nbytes)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_saving_and_loading_take_a_small_share_of_the_buffers_size(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path / "checkpoint.pt"])
    assert float(output) < 0.2
