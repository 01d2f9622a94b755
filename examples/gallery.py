"""Draws the pictures of docs/plots.md, into docs/images or the folder that is named."""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import emcore
from emcore import HMM, GaussianMixture, Mixture, families, plot

HERE = Path(__file__).parent
folder = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE.parent / "docs" / "images"

X = pd.read_csv(HERE / "faithful.csv")
found = emcore.select(GaussianMixture(random_state=0), X, covariance_type="all")
figure = plot.overview(found.best_, X, selection=found)
figure.savefig(folder / "overview.png", dpi=72)

moves = [[0.97, 0.02, 0.01], [0.03, 0.96, 0.01], [0.05, 0.05, 0.9]]
chain = HMM.from_parameters(families.Poisson(), [1, 0, 0], moves, rates=[2, 9, 20])
figure = Figure((9, 3.2), layout="constrained")
plot.states(chain, chain.sample(450, random_state=0)[0], ax=figure.add_subplot())
figure.savefig(folder / "states.png", dpi=80)

deaths, days = range(10), [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
model = Mixture(families.Poisson(), 2, random_state=0).fit(deaths, sample_weight=days)
figure = Figure((9, 3.4), layout="constrained")
left, right = figure.subplots(1, 2)
plot.density(model, deaths, sample_weight=days, ax=left)
plot.bound(model, deaths, "rates", sample_weight=days, ax=right)
figure.savefig(folder / "bound.png", dpi=80)
