"""What the tests of `save` and `load` share."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import polars as pl

import emcore


def saved(model):
    file = io.BytesIO()
    emcore.save(model, file)
    return file.getvalue()


def reloaded(model, **keywords):
    return emcore.load(io.BytesIO(saved(model)), **keywords)


def members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def edited(content, change):
    """A file with valid checksums, whose document `change` has altered in place."""
    files = members(content)
    document = json.loads(files["model.json"])
    change(document)
    return zipped(files | {"model.json": json.dumps(document)})


def assert_same(first, second):
    """In type and in every bit."""
    assert type(first) is type(second)
    if isinstance(first, pd.DataFrame | pd.Series | pl.DataFrame):
        assert first.equals(second)
    elif isinstance(first, np.ndarray):
        assert (first.dtype, first.shape) == (second.dtype, second.shape)
        if first.dtype == object:
            assert_same(first.tolist(), second.tolist())
        else:
            assert first.tobytes() == second.tobytes()
    elif isinstance(first, dict):
        assert_same(list(first.items()), list(second.items()))
    elif isinstance(first, list | tuple):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    else:
        assert first == second or (first != first and second != second)


def assert_alike(model, twin, *calls):
    """The same public attributes, and the same answer to each call, or the same refusal."""
    assert type(twin) is type(model)
    assert repr(twin) == repr(model)
    public = {name for name in vars(model) if name.endswith("_") and name[0] != "_"}
    assert public == {name for name in vars(twin) if name.endswith("_") and name[0] != "_"}
    for name in public - {"family_"}:
        np.testing.assert_equal(getattr(twin, name), getattr(model, name), err_msg=name)
    for call in (lambda m: m.summary(), *calls):
        assert_same(_outcome(call, model), _outcome(call, twin))


def _outcome(call, model):
    try:
        return call(model)
    except (ValueError, NotImplementedError) as error:
        return str(error)
