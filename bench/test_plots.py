"""Each picture of ten million rows, from the call to a PNG."""

from io import BytesIO

import numpy as np
import pytest
from matplotlib.figure import Figure

from emcore import HMM, GaussianMixture, families, plot

N = 10_000_000
PICTURES = {
    "density": lambda model, X, figure: plot.density(model, X, ax=figure.add_subplot()),
    "kde": lambda model, X, figure: plot.density(model, X, kind="kde", ax=figure.add_subplot()),
    "scatter": lambda model, X, figure: plot.scatter(model, X, ax=figure.add_subplot()),
    "pairs": lambda model, X, figure: plot.pairs(model, X, axes=figure.subplots(3, 3))[0, 0],
    "uncertainty": lambda model, X, figure: plot.uncertainty(model, X, ax=figure.add_subplot()),
    "convergence": lambda model, X, figure: plot.convergence(model, ax=figure.add_subplot()),
    "states": lambda model, X, figure: plot.states(model, X, ax=figure.add_subplot()),
    "bound": lambda model, X, figure: plot.bound(model, X, ax=figure.add_subplot()),
    "overview": lambda model, X, figure: plot.overview(model, X),
}


@pytest.fixture(scope="module")
def fits():
    moves = np.full((4, 4), 1e-5) + np.eye(4) * (1 - 4e-5)
    means = [[0, 0, 0], [3, 2, 0], [0, 5, 3], [8, 6, -4]]
    family = families.Gaussian("spherical")
    truth = HMM.from_parameters(family, [1, 0, 0, 0], moves, means=means, covariances=1)
    X = truth.sample(N, random_state=1)[0]
    models = GaussianMixture(4, random_state=0), HMM(families.Gaussian(), 4, random_state=0)
    return X, {type(model).__name__: model.fit(X) for model in models}


@pytest.mark.parametrize(
    ("picture", "kind"),
    [(p, k) for p in PICTURES for k in ("GaussianMixture", "HMM") if p != "states" or k == "HMM"],
)
def test_plot(picture, kind, fits, timed, tables):
    X, models = fits

    def draw():
        figure = PICTURES[picture](models[kind], X, Figure(layout="constrained")).figure
        figure.savefig(image := BytesIO(), format="png")
        return image.getvalue()

    image, seconds = timed(draw, f"plots of {kind}")
    assert image.startswith(b"\x89PNG")
    tables["Seconds to draw 10M rows of 3 columns, with 4 components"][picture][kind] = seconds
