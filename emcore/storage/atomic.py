"""Writing a file so that its name always holds the whole old one or the whole new one."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends without an error.

    As with `open`, links are followed, an old file keeps its permissions, a new one heeds the
    umask, and one that is read-only is refused.
    """
    given, target = os.fspath(path), os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".emcore-{secrets.token_hex(8)}.tmp")
    try:
        old = _replaceable(given)
        # Nobody may open it before it has the old file's permissions.
        mode = 0o600 if old else 0o666
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                _inherit(temporary, old)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno and error.filename in (None, temporary):
            raise OSError(error.errno, error.strerror, given) from None
        raise


def _replaceable(path: str) -> os.stat_result | None:
    try:
        old = os.stat(path)
    except FileNotFoundError:
        if os.path.basename(path):
            return None
        raise
    if stat.S_ISDIR(old.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), path)
    return old


def _inherit(path: str, old: os.stat_result) -> None:
    mode = old.st_mode & 0o777
    if hasattr(os, "chown"):
        try:
            os.chown(path, -1, old.st_gid)
        except OSError:
            # What one group was allowed must not pass to another.
            mode &= ~0o070
        with suppress(OSError):
            os.chown(path, old.st_uid, -1)
    # Some file systems have no permissions.
    with suppress(OSError):
        os.chmod(path, mode)
