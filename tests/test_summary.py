"""`summary()` says what the model's own methods and closed forms say."""

import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from family_cases import NAMES, make
from own_models import DEATHS, TwoPoissons
from saving_cases import reloaded
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from test_own_family import OwnPoisson

from emcore import HMM, BayesianGaussianMixture, FitWarning, GaussianMixture, Mixture, hmm, run_em
from emcore import families as F
from emcore.em.driver import Restart
from emcore.em.stopping import CONVERGED, INTERRUPTED
from emcore.report.summary_record import REASONS, agreement

X = pd.DataFrame(make("gaussian", n=200, d=2).X, columns=["height", "weight"])
MODELS = [
    GaussianMixture(2),
    BayesianGaussianMixture(4),
    Mixture(F.Gaussian(), 2, noise=True),
    HMM(F.Gaussian(), 2),
    hmm.GaussianHMM(2),
    hmm.GMMHMM(2, 1),
]


def tables(summary):
    """From the HTML: by title, the cells of each row by its name."""
    found = {}
    for table in ElementTree.fromstring(summary._repr_html_()).iter("table"):
        head, *rows = ([cell.text or "" for cell in row] for row in table.iter("tr"))
        found[head[0]] = {row[0]: row[1:] for row in rows}
    return found


def figure(cells):
    return float(cells[0].split()[0].replace(",", ""))


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_figures_names_and_a_record_that_goes_stale(model):
    model = clone(model).set_params(random_state=0)
    with pytest.raises(NotFittedError):
        model.summary()
    summary = model.fit(X).summary()
    fit = tables(summary)["Fit"]
    assert figure(fit["rows"]) == 200
    assert figure(fit["log-likelihood"]) == pytest.approx(model.log_likelihood_, abs=1e-3)
    for name in ("bic", "aic") if hasattr(model, "bic") else ():
        assert figure(fit[name.upper()]) == pytest.approx(getattr(model, name)(X), abs=1e-3)
    assert figure(tables(summary)["means_"]["weight"]) == pytest.approx(model.means_.flat[1], 1e-3)
    assert repr(summary) == summary == model.summary()
    assert pickle.loads(pickle.dumps(summary))._repr_html_() == summary._repr_html_()
    assert pickle.loads(pickle.dumps(model)).summary() == summary

    model.means_[0] += 1
    for stale in model.summary(), reloaded(model).summary():
        assert "changed after the fit" in stale
        assert not re.search("log-likelihood|BIC|converged", stale)
    assert model.fit(X).summary() == summary


def test_rows_are_the_total_weight():
    model = Mixture(F.Poisson(), 2, random_state=0).fit(range(10), sample_weight=DEATHS)
    fit = tables(model.summary())["Fit"]
    assert figure(fit["rows"]) == 1096
    assert figure(fit["BIC"]) == pytest.approx(2 * 1989.946 + 3 * np.log(1096), abs=2e-3)
    chain = HMM(F.Gaussian(), 2, random_state=0).fit(X, [150, 50], sample_weight=[1, 3])
    assert chain.n_observations_ == 300
    for model in GaussianMixture(2, algorithm="hard"), BayesianGaussianMixture(2):
        assert model.set_params(random_state=0).fit(X, sample_weight=2.5).n_observations_ == 500


def test_confusion_agrees_with_closed_forms():
    means = np.array([[0, 0], [2, 0], [2, 3], [500, 0]])
    model = GaussianMixture.from_parameters([0.1, 0.2, 0.3, 0.4], means, 1.0)
    rows = list(tables(model.summary())["Components"].values())
    assert [row[1] for row in rows] == ["1", "0", "1", "1"]
    for row, distance in zip(rows, [2, 2, 3], strict=False):
        assert float(row[2][:-1]) == pytest.approx(100 * stats.norm.cdf(-distance / 2), abs=0.6)
    assert rows[3][2] == "<0.1%"
    exact = 50 * stats.poisson([2, 5]).pmf(np.arange(50)[:, None]).min(axis=1).sum()
    for family in F.Poisson(), OwnPoisson():
        counts = Mixture.from_parameters(family, [0.9, 0.1], rates=[[2], [5]])
        shown = tables(counts.summary())["Components"]["0"][-1]
        assert float(shown[:-1]) == pytest.approx(exact, abs=0.6)


@pytest.mark.parametrize("name", NAMES)
def test_every_family_shows_every_parameter(name):
    case = make(name, n=150)
    model = case.fit(Mixture(case.family, 2, random_state=0, n_init=1, tol=1e-3))
    found = tables(model.summary())
    for parameter, values in list(model.params_.items())[1:]:
        cells = [cell for row in found[f"{parameter}_"].values() for cell in row]
        shown = np.array([float(cell.lstrip("~")) for cell in cells])
        assert np.isclose(values.reshape(-1, 1), shown, rtol=1e-3).any(axis=1).all()
    assert ("confused" in model.summary()) == (case.y is None and name != "binomial")


def test_a_chain():
    moves = [[0.9, 0.1, 0], [0, 1 - 1e-6, 1e-6], [0, 0, 1]]
    probs = [[0.5, 0.5], [0.1, 0.9], [1, 0]]
    model = HMM.from_parameters(F.Categorical([["dry", "wet"]]), [1, 0, 0], moves, probs=probs)
    found = tables(model.summary())
    assert [row[2] for row in found["States"].values()] == ["10", "1000000", "endless"]
    assert found["transitions_"]["from 0"] == ["0.9", "0.1", "0"]
    assert found["transitions_"]["from 1"][1].startswith("0.999999")
    assert found["probs_"]["column 0 = wet"] == ["0.5", "0.9", "0"]
    assert float(found["States"]["1"][-1][:-1]) == pytest.approx(30, abs=1)
    assert "no fit to report" in model.summary()


def test_an_offset_does_not_hide_the_means():
    model = GaussianMixture.from_parameters([0.5, 0.5], [[1.7e9], [1.7e9 + 0.5]], 1.0)
    assert tables(model.summary())["means_"]["column 0"] == ["1700000000", "1700000000.5"]


def test_users_text_stays_text():
    name, label = "<script>alert(1)</script>", '\x1b[2J"&\n'
    frame = pd.DataFrame({name: [label, "x" * 500] * 5})
    summary = Mixture(F.Product(**{"<i>": (F.Categorical(), name)})).fit(frame).summary()
    assert not re.search("<script|<i>", summary._repr_html_())
    assert f'{name} = \\x1b[2J"&\\n' in tables(summary)["<i>_probs_"]
    assert "\x1b" not in summary
    assert max(map(len, summary.splitlines())) <= 100


def test_large_models_are_cut_short_and_say_so():
    rng = np.random.default_rng(0)
    weights, means = np.arange(1, 501) / 125250, rng.normal(size=(500, 1000))
    means[3] = means[499]
    summary = GaussianMixture.from_parameters(weights, means, 1.0, "diag").summary()
    components = tables(summary)["Components"]
    assert list(components) == [str(k) for k in range(490, 500)]
    assert components["499"][1:] == ["3", "50%"]
    assert "490 smaller components" in summary
    assert "980 more rows" in summary
    assert len(summary.splitlines()) < 120
    assert max(map(len, summary.splitlines())) <= 100
    model = GaussianMixture.from_parameters(np.full(12, 1 / 12), means[:12, :7], 1.0)
    whole = tables(model.summary(max_components=None, max_rows=None))["covariances_"]
    assert np.shape(list(whole.values())) == (28, 12)
    with pytest.raises(ValueError, match="max_rows"):
        model.summary(max_rows=0)


def test_trouble_is_told():
    with pytest.warns(ConvergenceWarning):
        model = GaussianMixture(3, max_iter=1, n_init=1, random_state=0).fit(X)
    assert "NO: the iterations ran out" in model.summary()
    assert REASONS.keys() >= CONVERGED | INTERRUPTED
    with pytest.warns(FitWarning):
        model = GaussianMixture(3, random_state=0).fit([[0.0], [0.0], [1.0], [1.0]])
    marks = [row[-1] == "YES" for row in tables(model.summary())["Components"].values()]
    assert marks == model.degenerate_.tolist()
    assert "Do not compare" in " ".join(model.summary().split())


def test_only_starts_count_as_agreeing():
    def told(*pairs):
        return agreement([Restart(origin, 0.0, 1, 1, 9, fate) for origin, fate in pairs])

    starts = ("k-means", "best"), ("random rows", "best"), ("k-means", "dropped")
    assert told(*starts, ("split", "best")) == "3, of which 2 reached this optimum (1 fell behind)"
    assert "on a sample" in told(*starts, ("carried", "best"))
    assert "rearranging" in told(("k-means", "lower"), ("k-means", "lower"), ("split", "best"))
    assert "no other confirms" in told(("given", "best"), ("nudge", "best"))


def test_the_result_of_run_em():
    result = run_em(TwoPoissons(), DEATHS, random_state=0, n_init=2)
    found = tables(result.summary())
    assert found["Fit"]["log-likelihood"] == ["-1989.946"]
    assert "1.256" in found["Parameters"]["params"][0]
    result.params_[0] = 0.5
    assert "changed after the fit" in result.summary()
