"""Replaces a file whole or not at all."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


def refuse_special(path: str) -> None:
    """Raise if `path` is a folder, or something like a device or a pipe."""
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, "This is a directory; name a file in it", path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(errno.EINVAL, "A checkpoint must be a regular file", path)


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once the block has ended and all of it is on the disk."""
    if path.endswith(("/", os.sep)):
        raise IsADirectoryError(errno.EISDIR, "This names a directory; name a file in it", path)
    refuse_special(path)
    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    old = os.stat(target) if os.path.exists(target) else None
    if old is None and os.path.islink(target):
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
    if old and not os.access(target, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, "This file is read-only", path)
    temporary = os.path.join(folder, f".{name[:40]}.{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=lambda at, how: os.open(at, how, 0o600 if old else 0o666)) as file:
            if old:
                _take_permissions(temporary, old)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, path) from None
        raise
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _take_permissions(path: str, old: os.stat_result) -> None:
    """As far as this user and this file system allow."""
    if os.name == "posix":
        for owner in (-1, old.st_uid):
            with suppress(OSError):
                os.chown(path, owner, old.st_gid)
    with suppress(OSError):
        os.chmod(path, old.st_mode & 0o777)
