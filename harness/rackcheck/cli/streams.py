"""Standard output and error that cannot change a command's result."""

import io
import os
import sys
from typing import Any, TextIO


class _Pipe(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            # typer and rich would exit 1, which reads as a rejected rack. A run outlives the `head` that watched it.
            return len(data)


def _harmless(stream: TextIO) -> TextIO:
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, errors="backslashreplace", line_buffering=True)


def prepare() -> None:
    out: TextIO = sys.stdout
    if not sys.__stdout__ or sys.stdout is not sys.__stdout__:
        # A program that calls `main` with streams of its own keeps them.
        return
    if sys.getfilesystemencoding() == "ascii" and not sys.flags.utf8_mode:
        # Under a strict ASCII locale, Python can pass no accented name to a file, a program or a page.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    sys.stdout, sys.stderr = _harmless(out), _harmless(sys.stderr)
