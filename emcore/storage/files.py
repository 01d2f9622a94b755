"""`save` and `load`."""

import io
import os
from contextlib import nullcontext
from typing import Any

import numpy as np

from emcore.storage import archive, models, values
from emcore.storage.atomic import replacing
from emcore.storage.errors import ModelFileError, Unstorable
from emcore.storage.own_families import OwnFamilies


def save(model: Any, path: Any) -> None:
    """Write a model to a file that every later release of emcore can load.

    If this fails, any old file stays as it was. A `callback` is left out, with a warning.

    Parameters
    ----------
    model : a mixture, a hidden Markov model, or the result of `run_em`
        It need not be fitted.
    path : str, path, or a file open for writing bytes
        Used as it is. The usual suffix is ".emcore".
    """
    own, content = OwnFamilies(), io.BytesIO()
    description = models.describe(model, own)
    arrays: dict[str, np.ndarray] = {}
    try:
        archive.write(content, values.pack(description, arrays, "model"), arrays)
    except Unstorable as error:
        raise TypeError(
            f"Cannot save: {error}. A file holds no code, so use numbers, text, dates and arrays, "
            "in plain lists, tuples and dicts."
        ) from None
    try:
        # Now, while it can still be mended, is the time to learn that it would not load.
        content.seek(0)
        _read(content, own)
    except ModelFileError as error:
        raise ValueError(
            f"Cannot save a model that is not valid: {error.__cause__ or error}"
        ) from None
    with replacing(path) if _is_name(path, "write") else nullcontext(path) as file:
        file.write(content.getbuffer())


def load(path: Any, *, family: Any = None) -> Any:
    """Read a model that `save` wrote. Nothing that the file names is imported or run.

    Parameters
    ----------
    path : str, path, or a file open for reading bytes
    family : Family, its class, or a list of these, optional
        Needed if the model has a family of your own.

    Raises
    ------
    ModelFileError
        A ValueError: the file is damaged, is no model, or comes from a newer release.
    """
    own, named = OwnFamilies(family), _is_name(path, "read")
    with open(path, "rb") if named else nullcontext(path) as file:
        try:
            return _read(file, own)
        except ModelFileError as error:
            title = repr(os.fspath(path)) if named else "the file"
            raise ModelFileError(f"Cannot load {title}: {error}.") from error.__cause__


def _is_name(path: Any, method: str) -> bool:
    if isinstance(path, str | os.PathLike):
        return True
    if not hasattr(path, method) or isinstance(path, io.TextIOBase):
        raise TypeError(f"path must be a file's name or a binary file, not {type(path).__name__}.")
    return False


def _read(file: Any, own: OwnFamilies) -> Any:
    try:
        return models.rebuild(values.unpack(*archive.read(file)), own)
    except (ModelFileError, MemoryError):
        raise
    # The parsers and constructors that meet a damaged value raise errors of many types.
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ModelFileError(f"it is damaged ({cause[:300] or 'cut short'})") from error
