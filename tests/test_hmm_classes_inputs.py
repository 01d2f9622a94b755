"""The classes with hmmlearn's interface: hard inputs, and errors."""

import numpy as np
import pytest
from hmmlearn_cases import D, K, M, build, parameters, rows
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from emcore import FitWarning
from emcore.hmm import GMMHMM, CategoricalHMM, GaussianHMM, MultinomialHMM

hmmlearn = pytest.importorskip("hmmlearn.hmm")


def regimes(seed=0):
    """Three states, six standard deviations apart."""
    rng = np.random.default_rng(seed)
    states = np.repeat(rng.permutation(30) % 3, 20)
    return (6.0 * states + rng.normal(size=600))[:, None], states


def gaussian(means, kind="diag", **settings):
    model, n = GaussianHMM(len(means), kind, init_params="", **settings), len(means)
    model.startprob_, model.transmat_ = np.full(n, 1 / n), (np.eye(n) + 1 / n) / 2
    model.means_, model.covars_ = np.array(means, float)[:, None], np.ones((n, 1, 1))
    return model


def ranked(model, X):
    return model.means_[:, 0].argsort().argsort()[model.predict(X)]


def test_every_seed_finds_the_states():
    X, states = regimes()
    for seed in range(20):
        assert np.mean(ranked(GaussianHMM(3, random_state=seed).fit(X), X) == states) > 0.995


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0), (1, 1.7e9)])
def test_units_do_not_matter(scale, offset, kind):
    X = regimes()[0]
    plain, other = (GaussianHMM(3, kind, random_state=0).fit(Y) for Y in (X, X * scale + offset))
    assert_array_equal(ranked(plain, X), ranked(other, X * scale + offset))
    assert_allclose(np.sort(other.covars_, None) / scale**2, np.sort(plain.covars_, None), 1e-3)


def test_rows_of_moves_that_are_never_made_keep_their_values():
    X = regimes()[0]
    model = gaussian([0, 6, 12])
    before = model.transmat_
    assert_allclose(model.fit(X, [1] * len(X)).transmat_, before)
    model = gaussian([0, 6, 100], params="stm").fit(np.vstack([X[X[:, 0] < 9], [[100]]]))
    assert_allclose(model.transmat_[2], before[2])


def test_a_state_that_no_row_visits_is_kept():
    with pytest.warns(FitWarning, match=r"No row visits states \[3\]") as caught:
        model = gaussian([0, 6, 12, 1e4]).fit(regimes()[0])
    assert caught[0].filename == __file__
    assert_allclose(model.means_[:, 0], [0, 6, 12, 1e4], atol=0.2)


def test_fixed_means():
    X = regimes()[0]
    for model in gaussian([0, 6, 12], params="stc"), GaussianHMM(3, params="stc", random_state=0):
        assert_allclose(model.fit(X).covars_, 1, atol=0.25)


def test_spherical_samples_agree_with_the_fit():
    states = regimes()[1]
    X = np.random.default_rng(0).normal(size=(600, 2)) * (1 + 2 * states[:, None])
    model = GaussianHMM(3, "spherical", random_state=0).fit(X + 40 * states[:, None])
    drawn, path = model.sample(20_000)
    for k in range(3):
        assert_allclose(drawn[path == k].var(axis=0), model.covars_[k].diagonal(), 0.1)


def test_the_floor_holds_under_exact_zeros():
    X = regimes()[0] * (np.random.default_rng(0).random((600, 1)) > 0.3)
    model = GMMHMM(3, 2, init_params="stw", random_state=0)
    model.means_ = np.array([[0, 0.5], [0, 6], [0, 12]])[:, :, None]
    model.covars_ = np.tile([[0.01], [1]], (3, 1, 1))
    with pytest.warns(FitWarning, match="degenerate"):
        model.fit(X)
    assert 1e-12 < model.covars_.min() < 1e-6
    assert np.isfinite(model.score(X))
    assert model.set_params(min_covar=0.01).fit(X).covars_.min() == 0.01


def test_iterations_that_run_out():
    X, model = regimes()[0], gaussian([1, 2, 3], n_iter=2, tol=1e-2)
    with pytest.warns(ConvergenceWarning, match="in 2 iterations. Increase n_iter") as caught:
        model.fit(X)
    assert caught[0].filename == __file__
    assert (model.monitor_.converged, model.converged_, model.monitor_.iter) == (False, False, 2)
    model.set_params(n_iter=200).fit(X)
    assert model.monitor_.converged
    assert 2 < model.monitor_.iter < model.monitor_.n_iter == 200


def test_map_decoding_gives_a_log_probability():
    X, model = regimes()[0], gaussian([4, 6, 8], algorithm="map")
    total, path = model.decode(X)
    assert_array_equal(path, model.predict(X))
    assert_array_equal(path, model.predict_proba(X).argmax(axis=1))
    assert -np.inf < total <= model.decode(X, algorithm="viterbi")[0] + 1e-9 < model.score(X)


@pytest.mark.parametrize("symbol", [2, 4, -1, 0.5])
@pytest.mark.parametrize("method", ["score", "predict", "predict_proba", "fit"])
def test_a_strange_symbol_is_named(symbol, method):
    X = np.random.default_rng(0).choice([0, 1, 3], (60, 1))
    model = CategoricalHMM(2, random_state=0, n_iter=3, tol=-1).fit(X).set_params(init_params="")
    with pytest.raises(ValueError, match=f" {symbol} at position 2"):
        getattr(model, method)([[0], [3], [symbol], [1]])


def test_a_count_of_an_unseen_symbol_is_named():
    model = MultinomialHMM().fit([[1, 0, 2], [2, 0, 1]])
    with pytest.raises(ValueError, match="symbol 1 at position 2"):
        model.predict([[1, 0, 2], [3, 0, 0], [1, 1, 1]])


def test_a_far_row_under_scaling():
    X, model = regimes()[0], gaussian([0, 6, 12], implementation="scaling")
    X[40] = 57
    theirs = hmmlearn.GaussianHMM(3)
    vars(theirs).update({n: v for n, v in vars(model).items() if n.endswith("_")})
    assert model.score(X) == pytest.approx(theirs.score(X))
    assert_allclose(model.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


def test_covars_can_be_assigned_to_itself(kind):
    case = f"GaussianHMM-{kind}"
    model, X = build(case, parameters(case, 0)), rows(case)
    before, score = model.covars_.copy(), model.score(X)
    model.covars_ = model.covars_
    assert (before.shape, model.score(X)) == ((K, D, D), score)
    assert_array_equal(model.covars_, before)


def test_left_to_right():
    X = np.tile(np.repeat([6.0, 0.0, 12.0], 20), 5)[:, None] + regimes()[0][:300] % 1
    for seed in range(5):
        model = GaussianHMM(3, init_params="mc", random_state=seed)
        model.startprob_ = [1, 0, 0]
        model.transmat_ = moves = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
        model.fit(X, [60] * 5)
        assert_allclose(model.means_[:, 0], [6.5, 0.5, 12.5], atol=0.1)
        assert_array_equal(model.transmat_ == 0, moves == 0)
    assert model.bic(X, [60] * 5) == pytest.approx(-2 * model.log_likelihood_ + 8 * np.log(300))


@pytest.mark.parametrize(
    ("case", "name", "value", "message"),
    [
        ("PoissonHMM", "startprob_", [0.5, 0.2, 0.2], "startprob_ must sum to 1, but sums to 0.9"),
        ("PoissonHMM", "transmat_", np.diag([1, 2, 1]), "Row 1 of transmat_ must sum to 1"),
        ("PoissonHMM", "lambdas_", -np.ones((K, D)), r"lambdas_\[0, 0\] is -1"),
        ("PoissonHMM", "lambdas_", np.ones((4, D)), r"lambdas_ should have the shape \(3, 2\)"),
        ("PoissonHMM", "implementation", "fast", "implementation must be 'log' or 'scaling'"),
        ("PoissonHMM", "algorithm", "best", "algorithm must be 'viterbi' or 'map'"),
        ("PoissonHMM", "n_components", 0, "n_components must be an integer"),
        ("CategoricalHMM", "emissionprob_", np.ones((K, 4)), "Row 0 of emissionprob_ must sum"),
        ("GMMHMM-diag", "weights_", np.ones((K, M)), "Row 0 of weights_ must sum to 1"),
        ("GMMHMM-diag", "covars_", np.zeros((K, M, D)), r"covars_\[0\] is invalid"),
        ("GMMHMM-diag", "n_mix", 1.5, "n_mix must be an integer"),
        ("GaussianHMM-diag", "means_", [[0, 1], [2], [3, 4]], "means_ must be an array"),
        ("GaussianHMM-diag", "covars_", np.ones((K, D, D)), "must hold diagonal matrices"),
        ("GaussianHMM-spherical", "covars_", np.eye(K, D) + 1, "one variance for each state"),
        ("GaussianHMM-tied", "covariance_type", "round", "covariance_type must be"),
    ],
)
@pytest.mark.parametrize("method", ["score", "fit"])
def test_a_bad_value_is_named(case, name, value, message, method):
    model = build(case, parameters(case, 0), init_params="")

    def use():
        setattr(model, name, value)
        getattr(model, method)(rows(case))

    with pytest.raises(ValueError, match=message):
        use()


@pytest.mark.parametrize(
    ("case", "name", "value"),
    [
        ("PoissonHMM", "n_iter", -1),
        ("PoissonHMM", "tol", np.nan),
        ("PoissonHMM", "params", "stm"),
        ("PoissonHMM", "init_params", None),
        ("PoissonHMM", "transmat_prior", np.ones((2, 2))),
        ("PoissonHMM", "lambdas_weight", -1),
        ("MultinomialHMM", "n_trials", 5),
        ("GaussianHMM-full", "min_covar", -1),
        ("GaussianHMM-full", "covars_prior", np.tri(D)),
    ],
)
def test_a_bad_setting_is_named(case, name, value):
    with pytest.raises(ValueError, match=rf"\b{name} "):
        build(case, **{name: value}).fit(rows(case))
