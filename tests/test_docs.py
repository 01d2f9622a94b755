"""The code in the docs runs."""

import doctest
import re
import runpy

import numpy as np
import pytest
from helpers import ROOT

from emcore.estimators import bayesian_mixture, gaussian_mixture, hmm, mixture
from emcore.report import selection

PAGES = {
    path.name: re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.parametrize("page", [page for page in PAGES if PAGES[page]])
def test_samples_run_and_their_fits_converge(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for sample in PAGES[page]:
        exec(sample, names)
    fits = [value.converged_ for value in names.values() if hasattr(value, "converged_")]
    assert all(fits)
    assert fits or "assert" in PAGES[page][-1]


@pytest.mark.parametrize("module", [gaussian_mixture, bayesian_mixture, mixture, hmm, selection])
def test_the_docstring_example(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > 0
    assert failed == 0


def example(name):
    return runpy.run_path(ROOT / "examples" / f"{name}.py")


def test_heights():
    fits = example("heights")["fits"]
    for means in fits[2000].means_[:, 0], fits[40].means_[:, 0], np.sort(fits[0].means_[:, 0]):
        np.testing.assert_allclose(means, [163, 177], atol=1)


def test_species():
    assert example("species")["counts"].max(axis=1).tolist() == [50, 45, 50]


def test_three_coins():
    first, second = example("three_coins")["fits"]
    assert first.log_likelihood_ == pytest.approx(second.log_likelihood_)
    assert second.weights_[0] == pytest.approx(0.406417, abs=1e-6)


def test_motion_layers():
    names = example("motion_layers")
    model = names["model"]
    front = model.weights_[:2].argmin()
    truth = np.where(names["failed"], 2, np.where(names["in_front"], front, 1 - front))
    assert np.mean(names["layers"] == truth) > 0.99
    np.testing.assert_allclose(model.coefficients_[front], [[0, -3], [3, 0]], atol=0.05)


def test_imputation():
    names = example("imputation")
    assert names["errors"].std() < 0.5 * names["naive"].std()
    assert 0.85 < np.mean(abs(names["errors"]) < 2 * names["sd"]) < 1


def test_small_sample():
    scores = example("small_sample")["scores"]
    assert np.mean(scores["auto"]) > np.mean(scores[None]) + 0.5


def test_cpg_islands():
    names = example("cpg_islands")
    assert np.mean(names["found"] == names["truth"]) > 0.98
    assert names["fitted"].converged_


def test_gc_segments(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    halves = [rng.choice(list(letters), 3000) for letters in ("aattgc", "ATGGCCN")]
    (tmp_path / "one.fa").write_text("\n".join([">one", *map("".join, halves)]))
    monkeypatch.setattr("sys.argv", ["gc_segments.py"])
    assert len(example("gc_segments")["starts"]) == 6
    monkeypatch.setattr("sys.argv", ["gc_segments.py", str(tmp_path / "one.fa")])
    np.testing.assert_allclose(example("gc_segments")["starts"], [0, 3000], atol=50)


def test_market_regimes():
    names = example("market_regimes")
    assert np.mean((names["alarm"] > 0.5) == names["stormy"][names["split"] :]) > 0.9
    np.testing.assert_allclose(names["alarm"], names["at_once"], atol=1e-12)
