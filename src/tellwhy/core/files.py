"""Writing files so that a crash or a full disk leaves the earlier version whole."""

import os
import platform
import re
import secrets
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tellwhy.core.errors import InputError
from tellwhy.core.messages import Option

PathLike = str | os.PathLike[str]

_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_OWNER = re.compile(r"\.([0-9a-f]{8})-(\d{1,9})-[0-9a-f]{8}\.part$")
_DAY = 24 * 3600
_writing: set[Path] = set()


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path beside ``path``, and move it into place if the block finishes. It may be a folder."""
    final = Path(os.path.realpath(path))
    temporary = final.with_name(f".{final.name[:100]}.{_HOST}-{os.getpid()}-{secrets.token_hex(4)}.part")
    _writing.add(temporary)
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        _sweep(final)
        yield temporary
        if not temporary.is_dir():
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        elif final.is_dir():
            final.rmdir()
        temporary.replace(final)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Free space or choose another path."
        ) from None
    finally:
        _remove(temporary)
        _writing.discard(temporary)


def _sweep(final: Path) -> None:
    """Remove what killed runs left in this folder."""
    for part in final.parent.glob(".*.part"):
        with suppress(OSError):
            if _is_abandoned(part, final):
                _remove(part)


def _is_abandoned(part: Path, final: Path) -> bool:
    own = re.fullmatch(rf"\.{re.escape(final.name[:100])}\.(?:[0-9a-f]{{8}}-\d+-)?[0-9a-f]{{8}}\.part", part.name)
    if not (owner := _OWNER.search(part.name)):  # The first release's name had only the random part.
        return own is not None
    if owner[1] != _HOST:
        return time.time() - part.stat().st_mtime > _DAY
    if int(owner[2]) == os.getpid():
        return part not in _writing
    if os.name == "nt":  # There, to ask after a process would end it; and a file that is open cannot be removed.
        return own is not None
    try:
        os.kill(int(owner[2]), 0)
    except ProcessLookupError:
        return True
    return False


def _remove(path: Path) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        path.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    write_together({path: text})


def write_together(texts: Mapping[PathLike, str]) -> None:
    """Files that belong to one result. None is replaced until all are on disk."""
    with ExitStack() as stack:
        for path, text in texts.items():
            temporary = stack.enter_context(atomic(path))
            if os.path.isdir(path):
                raise IsADirectoryError("it is a folder")
            with temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), *, folder: bool = False) -> None:
    """Refuse, before any long work, an output that cannot be written or that is one of the inputs."""
    out = Path(os.path.realpath(path))
    try:
        if out.exists():
            if any(Path(given).exists() and out.samefile(given) for given in inputs):
                raise InputError(f"{path} is also an input, and would be overwritten. Choose another {Option('out')}.")
            if not (out.is_dir() if folder else out.is_file()):
                raise InputError(
                    f"{path} exists and is not a {'folder' if folder else 'file'}. Choose another {Option('out')}."
                )
        home = out if folder else out.parent
        nearest = next(parent for parent in (home.absolute(), *home.absolute().parents) if parent.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another {Option('out')}.") from None


def cache_folder() -> Path:
    """Where work that can be redone is kept: ``TELLWHY_CACHE``, else the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tellwhy"
    return Path(os.environ.get("TELLWHY_CACHE") or default)


def spreadsheet_safe(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))):
        return "'" + cell
    return cell
