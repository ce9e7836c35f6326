"""Frames into a GIF or MP4. They stream through FFmpeg, so a long film needs no more memory."""

import contextlib
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np

from matinee.errors import FileError, InputError
from matinee.extras import import_extra

_ENCODINGS = {
    # Players want H.264 in yuv420p, which needs an even width and height.
    ".mp4": ("pad=ceil(iw/2)*2:ceil(ih/2)*2", "-c:v libx264 -pix_fmt yuv420p -movflags +faststart film.mp4"),
    # A GIF's palette needs all the frames, so they wait on disk, without loss.
    ".gif": ("null", "-c:v libx264rgb -qp 0 -preset ultrafast frames.mp4"),
}
_TO_GIF = (
    "-i frames.mp4 -vf palettegen -update 1 palette.png",
    "-i frames.mp4 -i palette.png -lavfi paletteuse=dither=none:diff_mode=rectangle film.gif",
)


class Film:
    """A context in which to `add` frames. The file appears, whole, when the context ends without an error."""

    def __init__(self, path: Path, width: int | None) -> None:
        self._path, self._suffix, self._width = path, path.suffix.lower(), width
        if self._suffix not in _ENCODINGS:
            raise InputError(f"A film's name must end in .gif or .mp4, but it is {path.name!r}.")
        self._ffmpeg = import_extra("imageio_ffmpeg", extra="video", purpose="Recording").get_ffmpeg_exe()
        self._encoder: Any = None
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix=".partial-", dir=self._path.parent)
        except OSError as error:
            raise self._failure(error.strerror) from error
        self._folder = Path(self._stack.enter_context(folder))
        return self

    def add(self, frame: np.ndarray, fps: float) -> None:
        """The first frame sets the size and the rate."""
        if self._encoder is None:
            filters, output = _ENCODINGS[self._suffix]
            scale = f"scale={self._width}:-1:flags=area," if self._width else ""
            size, self._shape = f"{frame.shape[1]}x{frame.shape[0]}", frame.shape
            self._encoder = self._start(
                f"-f rawvideo -pix_fmt rgb24 -s {size} -r {fps:f} -i - -vf {scale}{filters} {output}"
            )
        if frame.shape != self._shape:
            raise InputError(
                f"The environment drew a frame of shape {frame.shape} after one of {self._shape}."
            )
        try:
            self._encoder.stdin.write(frame.tobytes())
        except BrokenPipeError:
            self._finish(self._encoder)
            raise

    def __exit__(self, failed: object, *_: object) -> None:
        with self._stack:
            if failed:
                return
            self._finish(self._encoder)
            for arguments in _TO_GIF if self._suffix == ".gif" else ():
                self._finish(self._start(arguments))
            try:
                (self._folder / f"film{self._suffix}").replace(self._path)
            except OSError as error:
                raise self._failure(error.strerror) from error

    def _start(self, arguments: str) -> subprocess.Popen[bytes]:
        """FFmpeg, in the temporary folder, so that no name of the user's is among its arguments."""
        command = [self._ffmpeg, "-loglevel", "error", *arguments.split()]
        with (self._folder / "log").open("wb") as log:
            process = subprocess.Popen(command, cwd=self._folder, stdin=subprocess.PIPE, stderr=log)
        self._stack.callback(process.communicate)
        self._stack.callback(process.kill)
        return process

    def _finish(self, process: subprocess.Popen[bytes]) -> None:
        process.communicate()
        if process.returncode:
            raise self._failure(f"FFmpeg says {(self._folder / 'log').read_text(errors='replace')[-300:]!r}")

    def _failure(self, cause: str | None) -> FileError:
        return FileError(f"Cannot write {str(self._path)!r}: {cause}.")
