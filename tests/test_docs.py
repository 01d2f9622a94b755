"""The code in the docs runs."""

import doctest
import re

import pytest
from helpers import ROOT

from emcore.estimators import gaussian_mixture


@pytest.mark.parametrize("page", ["README.md", "docs/gaussian-mixture.md"])
def test_samples_fit_a_model(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for sample in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(sample, names)
    assert names["model"].converged_


def test_the_docstring_example():
    failed, attempted = doctest.testmod(gaussian_mixture)
    assert attempted > 0
    assert failed == 0
