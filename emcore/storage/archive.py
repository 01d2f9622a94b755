"""The container: an uncompressed zip of one JSON document and the arrays that it names."""

import io
import json
import zipfile
from collections.abc import Mapping
from math import prod
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from emcore import _native
from emcore.storage.errors import ModelFileError, expect

FORMAT, VERSION = "emcore-model", 1
DOCUMENT = "model.json"
#: Of the arrays that are members. The others hold objects, which .npy would pickle.
KINDS = "biufcSUMm"
#: An array with no cells takes no room, so nothing else bounds its other axes.
MAX_EMPTY = 1024
FOREIGN = "it is not a model that emcore.save wrote"


def write(file: BinaryIO, model: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Members have no date, so one model always gives the same bytes."""
    header = {"format": FORMAT, "version": VERSION, "written_by": _native.cpu.VERSION}
    text = json.dumps(header | {"model": model}, indent=1, allow_nan=False)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for name, values in arrays.items():
            large = values.nbytes > 2**30
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=large) as member:
                npy.write_array(member, values, version=(1, 0), allow_pickle=False)


def read(file: BinaryIO) -> tuple[Any, dict[str, np.ndarray]]:
    """What `write` was given. Each member is read whole, which tests its checksum."""
    start = file.read(2)
    if start != b"PK":
        hint = ". It looks like a pickle, which emcore never reads" if start[:1] == b"\x80" else ""
        raise ModelFileError(FOREIGN + hint if start else "it is empty")
    if not file.seekable():
        file = io.BytesIO(start + file.read())
    size = file.seek(0, io.SEEK_END)
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise ModelFileError("it is damaged or cut short: the zip has no valid index") from None
    with archive:
        members = archive.infolist()
        if DOCUMENT not in archive.namelist():
            raise ModelFileError(f"{FOREIGN}, or it is damaged: the zip has no {DOCUMENT}")
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ModelFileError(f"{FOREIGN}, or it was zipped again: its members are compressed")
        if sum(max(member.file_size, member.compress_size) for member in members) > size:
            raise ValueError("its members claim more bytes than the file has")
        model = _checked(json.loads(archive.read(DOCUMENT)))
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        return model, {name: _array(name, archive.read(name)) for name in names}


def _checked(document: Any) -> Any:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelFileError(FOREIGN)
    version = expect(document["version"], int, "version")
    if version > VERSION:
        raise ModelFileError(
            f"it has format version {version}, from emcore {document.get('written_by')!r:.40}, and "
            f"this release reads up to version {VERSION}. Upgrade emcore"
        )
    if version < 1:
        raise ValueError(f"there is no format version {version}")
    return document["model"]


def _array(name: str, content: bytes) -> np.ndarray:
    """NumPy allocates what a header claims, so that is first compared with what follows it."""
    member = io.BytesIO(content)
    if npy.read_magic(member) != (1, 0):
        raise ValueError(f"{name} is not in version 1.0 of the .npy format")
    shape, _, dtype = npy.read_array_header_1_0(member)
    if dtype.kind not in KINDS or not dtype.itemsize:
        raise ValueError(f"{name} holds values of type {dtype}")
    length = len(content) - member.tell()
    if prod(shape) * dtype.itemsize != length or prod(filter(None, shape)) > max(length, MAX_EMPTY):
        raise ValueError(f"{name} has {length} bytes, which do not fit the shape {shape}")
    member.seek(0)
    values = npy.read_array(member, allow_pickle=False)
    return values.astype(dtype.newbyteorder("="), copy=False)
