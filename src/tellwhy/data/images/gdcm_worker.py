"""GDCM's decoders, in processes of their own.

On a damaged stream GDCM may abort, or print a complaint and return made-up pixels; and it holds the interpreter's
lock. Each child runs this file as a script, so it must not import the package, which would load torch.
"""

import atexit
import importlib.util
import io
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np

_MADE_UP = (b"premature end", b"Premature end", b"bad Huffman code", b"instead of RST")
_NOT_FOR_GDCM = "dl", "DLFCN"
_importing = threading.Lock()


class _Child:
    """Takes a path on a line, and answers with a length and that many bytes of .npy."""

    def __init__(self) -> None:
        self.complaints = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        command = [sys.executable, "-P", __file__]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.complaints)

    def ask(self, path: Path) -> bytes:
        assert self.process.stdin and self.process.stdout
        self.complaints.seek(0)
        self.complaints.truncate()
        self.process.stdin.write(json.dumps(str(path.absolute())).encode() + b"\n")
        self.process.stdin.flush()
        length = self.process.stdout.read(8)
        if len(length) < 8:
            self.process.wait()
        answer = self.process.stdout.read(int.from_bytes(length, "little"))
        self.complaints.seek(0)
        said = self.complaints.read()
        return b"" if any(phrase in said for phrase in _MADE_UP) else answer

    def close(self) -> None:
        with suppress(OSError), self.process, self.complaints:
            self.process.kill()


_idle: list[_Child] = []


def decode_in_worker(path: Path) -> np.ndarray | None:
    """A DICOM file's stored values, or None if its stream is damaged. Threads may call this at once."""
    child = _take()
    try:
        answer = child.ask(path)
    except BaseException:
        child.close()
        raise
    _idle.append(child)
    return np.load(io.BytesIO(answer), allow_pickle=False) if answer else None


def _take() -> _Child:
    with suppress(IndexError):
        while (child := _idle.pop()).process.poll() is not None:
            child.close()
        return child
    return _Child()


@atexit.register
def _close_all() -> None:
    while _idle:
        _idle.pop().close()


def import_gdcm() -> None:
    """GDCM imports Python 2's ``dl`` if it can, and fails on any folder or module of the user's with that name."""
    with _importing:
        if "gdcm" in sys.modules or importlib.util.find_spec("gdcm") is None:
            return
        theirs = {name: sys.modules[name] for name in _NOT_FOR_GDCM if name in sys.modules}
        sys.modules.update(dict.fromkeys(_NOT_FOR_GDCM))  # type: ignore[arg-type]
        try:
            with suppress(ImportError):
                importlib.import_module("gdcm")
        finally:
            for name in _NOT_FOR_GDCM:
                del sys.modules[name]
            sys.modules.update(theirs)


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not mix with the answers.
    import_gdcm()
    import pydicom.pixels

    for line in sys.stdin.buffer:
        answer = io.BytesIO()
        with suppress(Exception):
            data = pydicom.dcmread(json.loads(line), force=True)
            stored = pydicom.pixels.pixel_array(data, decoding_plugin="gdcm", raw=data.BitsAllocated != 8)
            np.save(answer, stored, allow_pickle=False)
        answers.write(answer.tell().to_bytes(8, "little") + answer.getvalue())
        answers.flush()


if __name__ == "__main__":
    _serve()
