"""Writing a file so that it is either wholly old or wholly new."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from canter.errors import FileError, reporting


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
