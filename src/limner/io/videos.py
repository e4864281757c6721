"""Video files, decoded by the FFmpeg in OpenCV's wheel, which is under the LGPL."""

from pathlib import Path

import numpy as np

from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Sequence
from limner.core.limits import check_size
from limner.core.progress import announce

SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".gif")
#: In these the header counts the frames. In the others the count is an estimate from the duration.
_COUNTED = (".mp4", ".m4v", ".mov", ".avi")


def read(path: Path) -> Sequence:
    """As it is displayed: turned as its header says, and grey if it has no colour."""
    try:
        import cv2
    except ImportError:
        raise InputError("reading video needs an extra: install limner with [video] or [all]") from None
    with path.open("rb") as stream:  # given a name instead, FFmpeg would follow a playlist to other places
        video = cv2.VideoCapture(stream, cv2.CAP_FFMPEG, [])
        try:
            promised, rate = int(video.get(cv2.CAP_PROP_FRAME_COUNT)), video.get(cv2.CAP_PROP_FPS)
            frames = []
            while (decoded := video.read())[0]:
                frames.append(decoded[1][..., ::-1])
                check_size((max(len(frames), promised), *frames[0].shape[:2]), 6)
                announce("Reading frames", len(frames), promised or None)
        finally:
            video.release()
    if not frames or (path.name.lower().endswith(_COUNTED) and len(frames) < 0.9 * promised - 2):
        raise ValueError(f"{len(frames)} of its frames can be decoded")
    array = np.stack(frames)
    grey = all((frame[..., 1:] == frame[..., :1]).all() for frame in frames)
    return Sequence(
        array[..., 0].copy() if grey else array,
        Grid.regular(array.shape[1:3]),
        1 / rate if rate > 0 else None,
    )
