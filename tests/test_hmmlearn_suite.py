"""hmmlearn's own tests, run from its installed package on our classes."""

import inspect
import re
import warnings
from importlib import import_module
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import emcore.hmm
from emcore.hmm.base import BaseHMM

hmmlearn = pytest.importorskip("hmmlearn")

#: The release that EXCEPTIONS describes. On any other, a surprise is reported but does not fail.
CHECKED = hmmlearn.__version__ == "0.3.3"
MODULES = [
    "test_categorical_hmm",
    "test_gaussian_hmm",
    "test_gmm_hmm_multisequence",
    "test_gmm_hmm_new",
    "test_multinomial_hmm",
    "test_poisson_hmm",
]  # test_gmm_hmm is left out: hmmlearn expects all of it to fail.
#: It runs under one `implementation` only, since ours are the same.
SLOW = "test_criterion"
CLASSES = ["CategoricalHMM", "GaussianHMM", "GMMHMM", "MultinomialHMM", "PoissonHMM"]


class Private(NamedTuple):
    """The test calls a private method, which we lack."""

    name: str


class Default(NamedTuple):
    """The test relies on hmmlearn's default start, and passes from it with these settings."""

    settings: dict
    #: Those that it fails with, if not all.
    arguments: dict | None = None


class Mended(NamedTuple):
    """With these arguments the test expects an error, where we give the answer."""

    arguments: dict


EXCEPTIONS = {
    "test_categorical_hmm.test_fit_with_init": Private("_init"),
    "test_categorical_hmm.test__check_and_set_categorical_n_features": Private(
        "_check_and_set_n_features"
    ),
    "test_gaussian_hmm.test_covar_is_writeable": Private("_init"),
    # It wants gains after the first step, and our start leaves none.
    "test_gaussian_hmm.test_fit_with_priors": Default({}),
    "test_gaussian_hmm.test_fit_too_little_data": Private("_init"),
    "test_gaussian_hmm.test_score_samples_and_decode": Private("_init"),
    "test_gaussian_hmm.test_underflow_from_scaling": Mended({"implementation": "scaling"}),
    # These want the same one of many optima from two arrangements of the rows.
    "test_gmm_hmm_multisequence.test_gmmhmm_multi_sequence_fit_invariant_to_sequence_ordering": (
        Default({"accelerate": False, "tol": 1e-2})
    ),
    "test_gmm_hmm_new.test_chunked": Default(
        {"accelerate": False, "tol": 1e-2, "n_iter": 10}, {"covtype": "spherical"}
    ),
    "test_gmm_hmm_new.test_fit_sparse_data": Private("_init"),
    "test_gmm_hmm_new.test_init": Private("_init"),
    "test_multinomial_hmm.test_fit_with_init": Private("_init"),
    "test_multinomial_hmm.test__check_and_set_multinomial_n_features_n_trials": Private(
        "_check_and_set_n_features"
    ),
    "test_poisson_hmm.test_fit_with_init": Private("_init"),
}


def each_test(module):
    """Each with its class, if it has one."""
    for title, value in vars(module).items():
        if title.startswith("test_") and inspect.isfunction(value):
            yield None, value
        elif title.startswith("Test"):
            yield from ((value, getattr(value, n)) for n in dir(value) if n.startswith("test_"))


def cases():
    for short in MODULES:
        # hmmlearn's tests change this for the whole process when they are imported.
        with warnings.catch_warnings():
            before = np.geterr()
            warnings.simplefilter("ignore")
            module = import_module(f"hmmlearn.tests.{short}")
            np.seterr(**before)
        for owner, test in each_test(module):
            marks = getattr(test, "pytestmark", [])
            if any(mark.name == "xfail" for mark in marks):
                continue
            tables = [[{m.args[0]: v} for v in m.args[1]] for m in marks if m.name == "parametrize"]
            for rows in product(*tables):
                arguments = {key: value for row in rows for key, value in row.items()}
                if test.__name__ == SLOW and arguments["implementation"] == "scaling":
                    continue
                title = ".".join([short, *([owner.__name__] if owner else []), test.__name__])
                name = "-".join([title, *arguments.values()])
                yield pytest.param(module, owner, test, arguments, id=name)


def run(module, owner, test, arguments, request, defaults=None):
    monkeypatch = request.getfixturevalue("monkeypatch")
    monkeypatch.setattr(module, "hmm", emcore.hmm, raising=False)
    monkeypatch.setattr(module, "GMMHMM", emcore.hmm.GMMHMM, raising=False)
    for title in CLASSES:
        change_defaults(
            getattr(emcore.hmm, title), {"n_threads": 1, **(defaults or {})}, monkeypatch
        )
    if "caplog" in inspect.signature(test).parameters:
        arguments = arguments | {"caplog": request.getfixturevalue("caplog")}
    # Many of the tests draw from NumPy's global generator.
    state = np.random.get_state()  # noqa: NPY002
    request.addfinalizer(lambda: np.random.set_state(state))  # noqa: NPY002
    np.random.seed(0)  # noqa: NPY002
    selves = [owner()] if owner else []
    if hasattr(owner, "setup"):
        inspect.unwrap(owner.setup)(*selves)
    with warnings.catch_warnings():
        # hmmlearn does not make warnings errors, as we do.
        warnings.simplefilter("ignore")
        test(*selves, **arguments)


def start_as_they_do(monkeypatch):
    fit = BaseHMM.fit

    def from_their_start(model, X, lengths=None):
        if letters := model.init_params:
            names = {"n_components", "n_mix", "covariance_type"} & model.get_params().keys()
            theirs = getattr(import_module("hmmlearn.hmm"), type(model).__name__)(
                **{name: getattr(model, name) for name in names}, random_state=model.random_state
            )
            with threadpool_limits(1):
                theirs._init(X)
            for letter in letters:
                name = model._slots[letter].attribute
                setattr(model, name, getattr(theirs, f"_{name}", getattr(theirs, name)))
        model.init_params = ""
        return fit(model, X, lengths).set_params(init_params=letters)

    monkeypatch.setattr(BaseHMM, "fit", from_their_start)


def change_defaults(cls, settings, monkeypatch):
    init = cls.__init__
    names = init.__code__.co_varnames[1 : init.__code__.co_argcount]
    monkeypatch.setattr(init, "__defaults__", tuple(map(settings.get, names, init.__defaults__)))
    keywords = {name: settings.get(name, value) for name, value in init.__kwdefaults__.items()}
    monkeypatch.setattr(init, "__kwdefaults__", keywords)


@pytest.mark.parametrize(("module", "owner", "test", "arguments"), list(cases()))
def test_theirs(module, owner, test, arguments, request):
    if not CHECKED:
        request.applymarker(pytest.mark.xfail(reason=f"unchecked on {hmmlearn.__version__}"))
    case = module, owner, test, arguments, request
    exception = EXCEPTIONS.get(f"{module.__name__.rpartition('.')[2]}.{test.__name__}")
    if isinstance(exception, Private):
        with pytest.raises(AttributeError, match=re.escape(f"'{exception.name}'")):
            run(*case)
    elif isinstance(exception, Mended) and exception.arguments == arguments:
        with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
            run(*case)
    elif isinstance(exception, Default) and exception.arguments in (None, arguments):
        start_as_they_do(request.getfixturevalue("monkeypatch"))
        run(*case, exception.settings)
    else:
        run(*case)
