"""What may be passed in, and the errors for what may not."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from helpers import blobs, parameters_of, random_mixture, started_at, unconverged

from emcore import GaussianMixture

X, _ = blobs()


def fit(X, **kwargs):
    return GaussianMixture(2, random_state=0).fit(X, **kwargs)


def with_cell(value, row=17, dtype=float):
    changed = X.astype(dtype)
    changed[row, 1] = value
    return changed


def unaligned(X):
    records = np.zeros(len(X), [("flag", "u1"), ("values", "f8", 2)])
    records["values"] = X
    return records["values"]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.ma.masked_invalid,
        unaligned,
        lambda X: X.astype(">f8"),
        lambda X: X.view(np.dtype("f8").newbyteorder("<")),
        lambda X: X.astype(object),
        lambda X: X.astype(np.longdouble),
        pd.DataFrame,
        lambda X: pd.DataFrame(X, dtype="Float64"),
        lambda X: pd.DataFrame(X, dtype=object),
        lambda X: pl.DataFrame(X, orient="row"),
    ],
)
def test_containers_give_the_same_fit(convert):
    np.testing.assert_array_equal(fit(convert(X)).means_, fit(X).means_)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2"])
def test_number_types_give_the_same_fit(dtype):
    whole = np.rint(X * 8 + 40)
    np.testing.assert_array_equal(fit(whole.astype(dtype)).means_, fit(whole).means_)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_names(frame):
    table = frame({"length": X[:, 0], "count": np.rint(X[:, 1] * 9).astype(int)})
    model = fit(table)
    assert model.feature_names_in_.tolist() == ["length", "count"]
    assert model.predict(table).shape == (600,)
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["count", "length"]])
    assert not hasattr(model.fit(X), "feature_names_in_")


@unconverged
@pytest.mark.parametrize("form", ["read-only", "fortran", "strided", "mapped", "float32", "bytes"])
def test_large_arrays_are_not_copied(form, tmp_path):
    big, _ = random_mixture(2_000_000, 8, 3, "full", distance=20.0)
    if form == "mapped":
        np.save(tmp_path / "X.npy", big)
    big = {
        "read-only": lambda: np.broadcast_to(big, big.shape),
        "fortran": lambda: np.asfortranarray(big),
        "strided": lambda: big[:, ::-1][::-1],
        "mapped": lambda: np.load(tmp_path / "X.npy", mmap_mode="r"),
        "float32": lambda: big.astype("f4"),
        "bytes": lambda: (big * 4 + 128).astype("u1"),
    }[form]()
    weights = np.ones(len(big))
    tracemalloc.start()
    try:
        GaussianMixture(3, random_state=0).fit(big, sample_weight=weights).score(big)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < max(14e6, big.nbytes / 3)


BAD_DATA = {
    "infinity in row 17, column 1": with_cell(np.inf),
    "infinity in row 599, column 1": with_cell(-np.inf, 599, "f4"),
    "Every value in column 'b' is missing": pd.DataFrame({"a": [1, 2, 3], "b": np.nan}),
    r"text \('oops'\) in row 17, column 1": with_cell("oops", dtype=object),
    r"text \('3'\) in row 1, column 0": [[1, 2], ["3", 4], [5, 6]],
    "text in column 'city'": pd.DataFrame({"a": [1, 2, 3], "city": list("xyz")}),
    "text in column 'town'": pl.DataFrame({"a": [1, 2, 3], "town": list("123")}),
    "Categorical values in column 'c'": pd.DataFrame({"c": pd.Categorical([1, 2, 3])}),
    "Datetime values in column 't'": pd.DataFrame({"t": pd.date_range("2020", periods=3)}),
    "holds text": X.astype(str),
    "row 0 has 2 values, and row 1 has 1": [[1, 2], [3], [4, 5]],
    "Expected 2D array": X[:, 0],
    "dim 3": X[:, :, None],
    "0 sample": X[:0],
    "0 feature": X[:, :0],
    "Complex": X.astype(complex),
    "Rescale": with_cell(1e200),
}


@pytest.mark.parametrize("message", BAD_DATA)
def test_bad_data_is_named_and_changes_nothing(message):
    model = fit(pd.DataFrame(X, columns=["x", "y"]))
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=message):
        model.fit(BAD_DATA[message])
    assert vars(model).keys() == vars(before).keys()
    assert model.feature_names_in_.tolist() == ["x", "y"]
    for a, b in zip(parameters_of(model), parameters_of(before), strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("value", [np.inf, -np.inf])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.usefixtures("level")
def test_one_bad_value_in_many_rows_is_found_by_every_method(kind, value, dtype):
    big, start = random_mixture(50_001, 5, 3, kind)
    model = started_at(start, kind, max_iter=0).fit(big)
    big = big.astype(dtype)
    big[31_234, 4] = value
    fresh = GaussianMixture(3, covariance_type=kind)
    for method in model.predict, model.predict_proba, model.score_samples, model.bic, fresh.fit:
        with pytest.raises(ValueError, match="row 31234, column 4"):
            method(big)


def test_a_value_too_large_to_square_is_named():
    with pytest.raises(ValueError, match=r"1e\+200 in row 17, column 1"):
        fit(X).score_samples(with_cell(1e200))


def test_sparse_input_is_refused():
    with pytest.raises(TypeError, match="dense data is required"):
        fit(scipy.sparse.csr_array(X))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.r_[1, 1, -2, np.ones(597)], r"sample_weight\[2\] is negative"),
        (np.r_[1, np.nan, np.ones(598)], r"sample_weight\[1\] is nan"),
        (np.zeros(600), "zero for every row"),
        (np.ones(599), r"shape \(600,\)"),
        (np.ones((600, 1)), r"shape \(600,\)"),
        (["a"] * 600, "real numbers"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        fit(X, sample_weight=weights)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 0}, "n_components must be an integer of at least 1"),
        ({"n_components": 2.0}, "n_components must be an integer"),
        ({"n_components": 601}, "n_samples >= n_components"),
        ({"covariance_type": "round"}, "covariance_type must be 'full' or"),
        ({"tol": -1}, "tol must be"),
        ({"reg_covar": np.nan}, "reg_covar must be"),
        ({"max_iter": "many"}, "max_iter must be"),
        ({"n_init": 0}, "n_init must be"),
        ({"init_params": ["kmeans"]}, "init_params must be"),
        ({"n_threads": 0}, "n_threads must be"),
        ({"device": "gpu"}, "device must be None, 'cpu', 'cuda'"),
        ({"accelerate": "no"}, "accelerate must be True or False"),
        ({"random_state": "7"}, "random_state must be"),
        ({"weights_init": [0.5, 0.6]}, "weights_init should be normalized"),
        ({"weights_init": [1.5, -0.5]}, r"weights_init\[1\] is negative"),
        ({"means_init": [[0, 0]]}, r"means_init should have the shape \(2, 2\)"),
        ({"means_init": [[0, 0], [0, np.inf]]}, r"means_init\[1, 1\] is inf"),
        ({"precisions_init": [np.eye(2), [[1, 2], [2, 1]]]}, "component 1 is not positive"),
        ({"precisions_init": [np.eye(2), [[1, 0.5], [0, 1]]]}, "symmetric"),
        ({"precisions_init": [1, 0], "covariance_type": "spherical"}, "component 1 is not pos"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**{"n_components": 2} | settings).fit(X)


def test_bad_assigned_parameters():
    model = fit(X)
    model.means_ = np.zeros((3, 2))
    with pytest.raises(ValueError, match=r"weights_ should have the shape \(3,\)"):
        model.predict(X)


def test_inputs_are_neither_changed_nor_kept(kind):
    data, start = random_mixture(300, 3, 2, kind)
    weights = np.linspace(1, 2, 300)
    given = [data, weights, *start]
    before = copy.deepcopy(given)
    model = started_at(start, kind, max_iter=0).fit(data, sample_weight=weights)
    model.means_ += 1
    model.set_params(max_iter="auto").fit(data, sample_weight=weights)
    for a, b in zip(given, before, strict=True):
        np.testing.assert_array_equal(a, b)


def test_an_arrow_table_in_chunks_with_nulls():
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"a": pa.chunked_array([[1, None], [3]]), "b": [0.5, 1.5, 4.0]})
    model = GaussianMixture.from_parameters([1], [[0, 0]], [np.eye(2)])
    model.feature_names_in_ = np.array(["a", "b"], object)
    expected = -0.5 * np.array([1.25, 2.25, 25]) - np.log(2 * np.pi) * np.array([1, 0.5, 1])
    np.testing.assert_allclose(model.score_samples(table), expected)
