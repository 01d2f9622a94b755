"""scikit-learn's own mixture tests, run from its installed package on our classes."""

import inspect
import re
import warnings
from importlib import import_module
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
import sklearn
import sklearn.mixture

import emcore

#: The release that EXCEPTIONS describes. On any other, a surprise is reported but does not fail.
CHECKED = sklearn.__version__.startswith("1.9.")
MODULES = ["test_gaussian_mixture", "test_bayesian_mixture", "test_mixture"]
CLASSES = ["GaussianMixture", "BayesianGaussianMixture"]
#: Those of scikit-learn's conftest, at the values that it has by default.
FIXTURES = {"global_dtype": np.float64, "global_random_seed": 42}


class Private(NamedTuple):
    """The test relies on a private name, and fails with an error that matches `sign`."""

    name: str
    sign: str


class Default(NamedTuple):
    """The test relies on defaults that we changed, and passes with these in their place."""

    settings: dict


EXCEPTIONS = {
    "test_gaussian_mixture_precisions_init": Private("_set_parameters", "_set_parameters"),
    "test_gaussian_mixture_all_init_does_not_estimate_gaussian_parameters": Private(
        "_estimate_gaussian_parameters", "call_count|^$"
    ),
    "test_compare_covar_type": Private("_check_parameters", "_check_parameters"),
    "test_multiple_init": Default({"n_init": 1}),
    "test_warm_start": Default({"accelerate": False}),
    "test_gaussian_mixture_precisions_init_diag": Default(
        {"n_init": 1, "init_params": "kmeans", "tol": 1e-3}
    ),
}
#: Tests of scikit-learn's array API dispatch, which it skips unless SCIPY_ARRAY_API is set.
NOT_RUN = "array_api"


def cases():
    """Each test that mentions our classes or is given one, with each set of its arguments."""
    for short in MODULES:
        try:
            module = import_module(f"sklearn.mixture.tests.{short}")
        except ImportError as error:
            yield pytest.param(None, None, None, marks=pytest.mark.skip(str(error)), id=short)
            continue
        for name, test in vars(module).items():
            if not name.startswith("test_") or NOT_RUN in name:
                continue
            marks = getattr(test, "pytestmark", [])
            skips = [getattr(pytest.mark, m.name)(*m.args, **m.kwargs) for m in marks if _skips(m)]
            tables = [list(_rows(*mark.args)) for mark in marks if mark.name == "parametrize"]
            named = set(CLASSES) & set(inspect.unwrap(test).__code__.co_names)
            for i, rows in enumerate(product(*tables)):
                arguments = {key: value for row in rows for key, value in row.items()}
                if named or any(map(_is_theirs, arguments.values())):
                    yield pytest.param(
                        module, name, arguments, marks=skips, id=f"{short}.{name}-{i}"
                    )


def _skips(mark):
    return mark.name in ("skip", "skipif")


def _rows(names, values):
    names = re.findall(r"\w+", names) if isinstance(names, str) else names
    for value in values:
        if isinstance(value, type(pytest.param())):
            yield dict(zip(names, value.values, strict=True))
        else:
            yield dict(zip(names, value if len(names) > 1 else [value], strict=True))


def _is_theirs(value):
    return type(value).__name__ in CLASSES


def run(module, name, arguments, monkeypatch, defaults=None):
    for title in CLASSES:
        ours = getattr(emcore, title)
        monkeypatch.setattr(module, title, ours, raising=False)
        for key, value in {"n_threads": 1, **(defaults or {})}.items():
            monkeypatch.setitem(ours.__init__.__kwdefaults__, key, value)
    given = {**FIXTURES, "monkeypatch": monkeypatch}
    for key, value in arguments.items():
        given[key] = value
        if _is_theirs(value):
            plain = type(value)().get_params()
            chosen = {k: v for k, v in value.get_params().items() if v != plain[k]}
            given[key] = getattr(emcore, type(value).__name__)(**chosen)
    test = getattr(module, name)
    needed = inspect.signature(test).parameters
    if unknown := needed.keys() - given.keys():
        pytest.skip(f"needs the fixtures {sorted(unknown)}")
    # Some of the tests leave random_state unset.
    monkeypatch.setattr(np.random.mtrand, "_rand", np.random.RandomState(0))
    with warnings.catch_warnings():
        # scikit-learn does not make warnings errors, as we do.
        warnings.simplefilter("ignore")
        test(**{key: given[key] for key in needed})


@pytest.mark.parametrize(("module", "name", "arguments"), list(cases()))
def test_theirs(module, name, arguments, monkeypatch, request):
    if not CHECKED:
        request.applymarker(pytest.mark.xfail(reason=f"unchecked on {sklearn.__version__}"))
    exception = EXCEPTIONS.get(name)
    if exception is None:
        run(module, name, arguments, monkeypatch)
    elif isinstance(exception, Private):
        assert exception.name in inspect.getsource(module)
        with pytest.raises((AttributeError, AssertionError), match=exception.sign):
            run(module, name, arguments, monkeypatch)
    else:
        with pytest.raises((AssertionError, ValueError, pytest.fail.Exception)):
            run(module, name, arguments, monkeypatch)
        run(module, name, arguments, monkeypatch, exception.settings)
