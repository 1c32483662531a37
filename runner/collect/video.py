"""Streams frames into an mp4 file, so that a long episode never sits in memory."""

from pathlib import Path
from typing import Any

import numpy as np

from refrl.errors import InputError, RefrlError


class VideoWriter:
    """H.264 in the pixel format that browsers play. With no frames it writes no file."""

    def __init__(self, path: Path | str, fps: float) -> None:
        self.path = Path(path)
        self._fps = fps
        self._shape: tuple[int, ...] = ()
        self._stream: Any = None

    def add(self, frame: np.ndarray) -> None:
        """Append a uint8 [height, width, 3] frame, of the same size as the first."""
        self._shape = self._shape or (*frame.shape[:2], 3)
        if frame.dtype != np.uint8 or frame.shape != self._shape:
            raise InputError(
                f"eval.video: each frame must be uint8 of shape {self._shape}, "
                f"not {frame.dtype} of shape {frame.shape}"
            )
        # The format stores colour for blocks of 2 by 2 pixels, so each side must be even.
        height, width, _ = frame.shape
        frame = np.pad(frame, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
        if self._stream is None:
            self._open(*frame.shape[:2])
        try:
            self._stream.send(frame.tobytes())
        except OSError as error:
            raise RefrlError(f"eval.video: ffmpeg could not write {self.path}") from error

    def _open(self, height: int, width: int) -> None:
        import imageio_ffmpeg  # Only a run with videos needs it.

        # Ffmpeg would report a path that it cannot write only on its own terminal.
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(b"")
        self._stream = imageio_ffmpeg.write_frames(
            str(self.path.resolve()),
            (width, height),
            fps=self._fps,
            codec="libx264",
            quality=6,
            macro_block_size=1,
            ffmpeg_log_level="error",
        )
        self._stream.send(None)

    def close(self) -> None:
        """Finish the file. Safe to call twice."""
        if self._stream is not None:
            self._stream.close()
