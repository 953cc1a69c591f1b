"""Writing a file so that it is either wholly old or wholly new."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from canter.errors import CanterError, FileError


class MissingFileError(FileError, FileNotFoundError):
    """A file or folder that does not exist."""


class ForbiddenFileError(FileError, PermissionError):
    """A file or folder that this user may not read or write."""


@contextlib.contextmanager
def reporting(action: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's errors into ones that say which file could not be read or written."""
    try:
        yield
    except OSError as error:
        if isinstance(error, CanterError):
            raise
        kind = {FileNotFoundError: MissingFileError, PermissionError: ForbiddenFileError}.get(type(error), FileError)
        failure = kind(f"cannot {action} {os.fspath(path)!r}: {error.strerror or error}")
        failure.errno = error.errno
        raise failure from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once the block has ended well and the bytes are on disk.

    Whoever has the old file open or mapped keeps its contents. A symbolic link is followed, as `open` would.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".canter-{os.urandom(8).hex()}.partial")
    with reporting("write", path):
        mode = target.stat().st_mode if target.exists() else None
        if mode is not None and not stat.S_ISREG(mode):
            raise FileError(f"cannot write {str(path)!r}: it is not a regular file")
        try:
            with open(draft, "xb") as file:
                if mode is not None:
                    draft.chmod(stat.S_IMODE(mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
