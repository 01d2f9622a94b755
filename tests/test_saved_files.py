"""Files: old ones load, bad ones get a clear error, and a failed save harms nothing."""

import io
import json
import os
import pickle
import stat
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saving_cases import edited, members, saved, zipped
from scipy import stats
from test_own_family import OwnPoisson

import emcore
from emcore import GaussianMixture, ModelFileError
from emcore.storage.models import KINDS

SAVED = Path(__file__).parent / "saved"
FILES = sorted(SAVED.glob("*.emcore"))
ROWS = pd.read_csv(SAVED / "rows.csv")
GOOD = (SAVED / "v1-gaussian-mixture.emcore").read_bytes()
#: Of each file. Set the variable for a longer search.
MUTATIONS = int(os.environ.get("EMCORE_MUTATIONS", 25))
MODEL = GaussianMixture.from_parameters([0.5, 0.5], [[0], [1]], 1.0)


def loaded(content):
    return emcore.load(io.BytesIO(content), family=OwnPoisson)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.json")), ids=lambda path: path.stem)
def test_version_1_gives_the_answers_that_it_gave(path):
    answers = json.loads(path.read_text())
    model, X = emcore.load(path.with_suffix(".emcore"), family=OwnPoisson), ROWS[answers["columns"]]
    assert type(model).__name__ == answers["class"]
    assert (model.log_likelihood_, model.n_observations_) == (answers["log_likelihood"], len(X))
    assert model.score(X) == pytest.approx(answers["score"], rel=1e-10)
    assert answers["bic"] is None or model.bic(X) == pytest.approx(answers["bic"], rel=1e-10)
    assert "".join(map(str, model.predict(X))) == answers["labels"]
    np.testing.assert_allclose(model.predict_proba(X)[7:12], answers["probabilities"], atol=1e-10)
    assert f"{model.log_likelihood_:.2f}"[:-1] in model.summary()


def test_version_1_of_run_em():
    result = emcore.load(SAVED / "v1-run-em.emcore")
    # Hasselblad's (1969) death notices.
    np.testing.assert_allclose(result.params_, [0.3599, 1.2561, 2.6634], atol=1e-4)
    assert result.converged_


def test_every_class_has_a_kept_file():
    kept = {
        json.loads(members(path.read_bytes())["model.json"])["model"]["class"] for path in FILES
    }
    assert kept == {*KINDS, "EMResult"}


def test_a_file_can_be_read_without_emcore():
    files = members(GOOD)
    parameters = json.loads(files["model.json"])["model"]["parameters"]
    weights, means, covariances = (
        np.load(io.BytesIO(files[parameters[name]["$array"]]))
        for name in ("weights", "means", "covariances")
    )
    X = ROWS[["a", "b"]]
    each = [
        stats.multivariate_normal(*pair).pdf(X) for pair in zip(means, covariances, strict=True)
    ]
    np.testing.assert_allclose(loaded(GOOD).score_samples(X), np.log(weights @ each))


def npy(header, data=b""):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"fortran_order": False} | header)
    return zipped(members(GOOD) | {"arrays/0.npy": file.getvalue() + data})


def with_setting(name, value):
    return edited(GOOD, lambda document: document["model"]["settings"].update({name: value}))


FAR_STATE = {"bit_generator": "MT19937", "state": {"key": [1] * 624, "pos": 10**8}}
BAD = {
    "is empty": b"",
    "not a model": b"a,b\n1,2\n",
    "looks like a pickle": pickle.dumps(MODEL),
    "has no model.json": zipped({"data.pkl": b""}),
    "not a model that": zipped({"model.json": "[]"}),
    "cut short": GOOD[:-30],
    "compressed": zipped(members(GOOD), zipfile.ZIP_DEFLATED),
    "format version 2.*Upgrade": edited(GOOD, lambda document: document.update(version=2)),
    "class 'os.system'": edited(GOOD, lambda d: d["model"].update({"class": "os.system"})),
    "entry 'novelty'.*newer": with_setting("novelty", 1),
    r"type of value '\$eval'": with_setting("tol", {"$eval": ["1"]}),
    "outside its state": with_setting("random_state", {"$Generator": [FAR_STATE]}),
    "lacks 'arrays/0.npy'": with_setting("tol", [{"$array": "arrays/0.npy"}] * 2),
    "do not fit the shape": npy({"descr": "<f8", "shape": (10**9,)}, bytes(16)),
    "has 0 bytes": npy({"descr": "<f8", "shape": (10**9, 0)}),
    "type object": npy({"descr": "|O", "shape": (1,)}, pickle.dumps([1])),
    "fit lacks history": edited(GOOD, lambda d: d["model"]["record"].pop("history")),
    "recursion": zipped({"model.json": "[" * 200_000}),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_named_and_takes_little_memory(message, tmp_path):
    (path := tmp_path / "bad.emcore").write_bytes(BAD[message])
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match=rf"Cannot load '.*bad\.emcore': .*{message}"):
            emcore.load(path)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_damage_is_found_or_changes_nothing(path):
    rng, content = np.random.default_rng(0), path.read_bytes()
    whole = saved(loaded(content))
    for _ in range(MUTATIONS):
        damaged, at = bytearray(content), int(len(content) * rng.random() ** 0.3)
        size = rng.choice([1, 1, 1, 4, 100])
        damaged[at : at + size] = rng.bytes(rng.choice([size, size, size, 0]))
        try:
            model = loaded(damaged if rng.random() < 0.9 else damaged[:at])
        except ModelFileError:
            continue
        assert saved(model) == whole


def places(node):
    keys = node if isinstance(node, dict) else range(len(node))[:2] if type(node) is list else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_wrong_document_with_valid_checksums_raises_no_other_error(path):
    rng, content, n_refused = np.random.default_rng(0), path.read_bytes(), 0
    wrong = None, -1, 10**12, 0.5, "x", [], {}, [[1]], True, {"$array": "arrays/1.npy"}

    def change(document):
        found = list(places(document))
        node, key = found[rng.integers(len(found))]
        node[key] = wrong[rng.integers(len(wrong))]
        if rng.random() < 0.2:
            del node[key]

    for _ in range(MUTATIONS):
        try:
            loaded(edited(content, change))
        except ModelFileError:
            n_refused += 1
    assert n_refused > 2


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failed_save_leaves_the_old_file_and_no_other(step, tmp_path, monkeypatch):
    (path := tmp_path / "model").write_bytes(GOOD)

    def fail(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, step, fail)
    with pytest.raises(OSError, match=r"No space.*model'"):
        emcore.save(MODEL, path)
    with pytest.raises(TypeError, match=r"settings\.prior is of type object"):
        emcore.save(GaussianMixture(prior=object()), path)
    assert path.read_bytes() == GOOD
    assert os.listdir(tmp_path) == ["model"]


def test_links_and_permissions(tmp_path):
    path, link = tmp_path / ("m" * 255), tmp_path / "latest"
    link.symlink_to(path.name)
    before = os.umask(0o027)
    try:
        emcore.save(GaussianMixture(), link)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        path.chmod(0o604)
        emcore.save(MODEL, str(link))
    finally:
        os.umask(before)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o604
    assert path.read_bytes() == saved(MODEL)


def test_places_that_cannot_take_a_model(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in ("", "directory"), ("no/model", "No such"), ("pipe", "Not a regular"):
        with pytest.raises(OSError, match=f"{message}.*{name}'"):
            emcore.save(MODEL, tmp_path / name)
    with pytest.raises(FileNotFoundError):
        emcore.save(MODEL, f"{tmp_path}/folder/")
    with pytest.raises(TypeError, match=r"save\(model, path\)"):
        emcore.save("model.emcore", MODEL)
    assert os.listdir(tmp_path) == ["pipe"]


def test_a_read_only_file_is_kept(tmp_path, monkeypatch):
    (path := tmp_path / "model").write_bytes(GOOD)
    path.chmod(0o444)
    if os.geteuid() == 0:
        # Root may write any file.
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(PermissionError):
        emcore.save(MODEL, path)
    assert path.read_bytes() == GOOD
