from contextlib import closing

import imageio_ffmpeg
import numpy as np
import pytest

from refrl.errors import InputError
from refrl.runner.collect.video import VideoWriter


def test_frames_come_back_in_order_with_odd_sides_padded(tmp_path):
    path = tmp_path / "vidéos 1" / "a.mp4"
    colours = [(200, 0, 0), (0, 200, 0), (0, 0, 200)]
    with closing(VideoWriter(path, fps=12.5)) as video:
        for colour in colours:
            video.add(np.full((21, 33, 3), colour, np.uint8))
        video.close()
    metadata, *frames = imageio_ffmpeg.read_frames(str(path))
    assert (metadata["size"], metadata["fps"], metadata["codec"]) == ((34, 22), 12.5, "h264")
    means = [np.frombuffer(frame, np.uint8).reshape(-1, 3).mean(0) for frame in frames]
    np.testing.assert_allclose(means, colours, atol=8)


@pytest.mark.parametrize("frame", [np.zeros((16, 18, 3), np.uint8), np.zeros((16, 16, 3))])
def test_a_frame_of_another_form_is_refused(tmp_path, frame):
    with closing(VideoWriter(tmp_path / "a.mp4", fps=30)) as video:
        video.add(np.zeros((16, 16, 3), np.uint8))
        with pytest.raises(InputError, match=r"uint8 of shape \(16, 16, 3\)"):
            video.add(frame)


def test_no_frames_leave_no_file(tmp_path):
    VideoWriter(tmp_path / "a.mp4", fps=30).close()
    assert list(tmp_path.iterdir()) == []
