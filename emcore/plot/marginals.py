"""What a model says of one column or two: densities, ellipses and regression lines."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from emcore.families.base import Family
from emcore.families.binomial import Binomial
from emcore.families.categorical import Categorical
from emcore.families.gaussian import Gaussian
from emcore.families.gaussians import Gaussians
from emcore.families.lognormal import LogNormal
from emcore.families.multinomial import Multinomial
from emcore.families.product import Product
from emcore.families.regression import Regression
from emcore.families.states import WEIGHTS, States
from emcore.families.student import StudentT
from emcore.table import Table

#: Of a component, inside its ellipse.
COVERAGE = 0.95
#: A density that depends on a row's predictors or trials is averaged over so many of them.
N_SETTINGS = 400


class Piece(NamedTuple):
    """Components of a family that holds no other family."""

    family: Family
    params: Any
    #: For each, the model's component that it is part of, and its share of that one.
    owners: np.ndarray
    shares: np.ndarray


class Margin(NamedTuple):
    """Column `j` of the family that all of `pieces` have."""

    pieces: list[Piece]
    j: int

    @property
    def family(self) -> Family:
        return self.pieces[0].family

    @property
    def has_density(self) -> bool:
        family = self.family
        reducible = family.columnwise or type(family).reduce is not Family.reduce
        return reducible or family.d == 1 or isinstance(family, Regression)


def groups_of(family: Family, params: Any, K: int) -> list[list[Piece]]:
    """Products and inner mixtures taken apart: the pieces for each group of columns."""
    if isinstance(family, Product):
        return [group for _, part, own in family._each(params) for group in groups_of(part, own, K)]
    if not isinstance(family, States):
        return [[Piece(family, params, np.arange(K), np.ones(K))]]
    blocks = []
    for states, inner, own in family._each(params):
        shares, owners = params[WEIGHTS][states].ravel(), np.arange(K)[states].repeat(family.n_mix)
        blocks.append(
            [
                [p._replace(owners=owners[p.owners], shares=p.shares * shares[p.owners]) for p in g]
                for g in groups_of(inner, own, len(shares))
            ]
        )
    return [[piece for group in same for piece in group] for same in zip(*blocks, strict=True)]


def densities(margin: Margin, grid: np.ndarray, K: int, rows: Table, weights: Any) -> np.ndarray:
    """Of each component at `grid`, (K, points). `rows` bring the predictors and trials, and have
    `weights` (K, rows) in each component."""
    result = np.zeros((K, len(grid)))
    for piece in margin.pieces:
        own = _densities(piece, margin.j, grid, rows, weights[piece.owners])
        np.add.at(result, piece.owners, piece.shares[:, None] * own)
    return result


def _densities(piece: Piece, j: int, grid: np.ndarray, rows: Table, weights: Any) -> np.ndarray:
    family, params = piece.family, piece.params
    if isinstance(family, Categorical):
        return params["probs"][:, j, grid.astype(int)]
    if isinstance(family, Regression):
        return np.array([_response(piece, j, k, grid, rows, own) for k, own in enumerate(weights)])
    if isinstance(family, Binomial | Multinomial):
        trials = _trials(family, j, rows)
        laws = zip((_typical(trials, own) for own in weights), params["probs"][:, j], strict=True)
        return np.array([chance @ stats.binom.pmf(grid, n[:, None], p) for (n, chance), p in laws])
    if family.d > 1:
        family, values = family.reduce(params, [j], np.full(family.d, np.nan))
        family = family.infer(values)
    else:
        values = family.named(params)
    inside = ~family.support.excludes(grid)
    family, matrix, base = family.using(censored=None).read(Table(grid[inside]))
    logs = family.log_density(matrix, family.build(values))
    result = np.zeros((len(piece.owners), len(grid)))
    result[:, inside] = np.exp(logs.T + (0 if base is None else base))
    return result


def _trials(family: Binomial | Multinomial, j: int, rows: Table) -> np.ndarray:
    if isinstance(family, Binomial):
        return family._trials(rows, (rows.n_rows, family.d))[:, j]
    if rows.sparse:
        return np.asarray(rows.source.sum(axis=1)).ravel()
    return np.nansum(family.outcomes(rows), axis=1)


def _response(piece: Piece, j: int, k: int, grid: Any, rows: Table, weights: Any) -> np.ndarray:
    mean, variance = _moments(piece, j, k, rows)
    means, chances = _typical(mean, weights)
    if piece.family.support.whole:
        return chances @ stats.poisson.pmf(grid, means[:, None])
    return chances @ stats.norm.pdf(grid, means[:, None], np.sqrt(np.nanmax(variance)))


def _moments(piece: Piece, j: int, k: int, rows: Table) -> tuple[np.ndarray, np.ndarray]:
    blank = np.full((rows.n_rows, piece.family.d), np.nan)
    with np.errstate(over="ignore"):
        mean, variance = piece.family.moments(rows, blank, piece.params, k)
    return mean[:, j], variance[:, j]


def _typical(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, or evenly spaced quantiles if there are many; and their chances."""
    seen = np.isfinite(values)
    distinct, which = np.unique(values[seen], return_inverse=True)
    chances = np.bincount(which, weights[seen]) / weights[seen].sum()
    if len(distinct) <= N_SETTINGS:
        return distinct, chances
    at = chances.cumsum().searchsorted((np.arange(N_SETTINGS) + 0.5) / N_SETTINGS)
    return distinct[at], np.full(N_SETTINGS, 1 / N_SETTINGS)


def lines(margin: Margin, owner: int, rows: Table) -> list[np.ndarray]:
    """A component's mean response at these predictors; of a mixture, that of each part."""
    return [
        _moments(piece, margin.j, k, rows)[0]
        for piece in margin.pieces
        for k in np.flatnonzero(piece.owners == owner).tolist()
    ]


def ellipses(x: Margin, y: Margin) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Each component's centre (2,) and outline (points, 2), if the family has such."""
    together = x.pieces is y.pieces
    if together:
        pairs = [(piece, piece) for piece in x.pieces]
        possible = isinstance(x.family, Gaussian | StudentT)
    else:
        # Two parts of a Product, which are independent.
        pairs = [(x.pieces[0], y.pieces[0])]
        possible = all(
            isinstance(m.family, Gaussian) and m.pieces[0].shares[0] == 1 for m in (x, y)
        )
    angles = np.linspace(0, 2 * np.pi, 121)
    circle, found = np.column_stack([np.cos(angles), np.sin(angles)]), []
    logs = [isinstance(margin.family, LogNormal) for margin in (x, y)]
    for across, up in pairs if possible else ():
        first, second = _normal(across), _normal(up)
        centres = np.column_stack([first.means[:, x.j], second.means[:, y.j]])
        sds = np.sqrt([_covariances(first, x.j, x.j), _covariances(second, y.j, y.j)]).T
        slants = np.clip(together * _covariances(first, x.j, y.j * together) / sds.prod(1), -1, 1)
        squares = np.full(len(sds), stats.chi2.ppf(COVERAGE, 2))
        if isinstance(across.family, StudentT):
            squares = 2 * stats.f.ppf(COVERAGE, 2, across.params["dofs"])
        for k, (owner, r) in enumerate(zip(across.owners.tolist(), slants, strict=True)):
            offsets = circle @ [[1, r], [0, np.sqrt(1 - r * r)]] * sds[k] * np.sqrt(squares[k])
            points = np.vstack([centres[k], centres[k] + offsets])
            points[:, logs] = np.exp(points[:, logs])
            found.append((owner, points[0], points[1:]))
    return found


def _normal(piece: Piece) -> Gaussians:
    return piece.params if isinstance(piece.params, Gaussians) else piece.params.inner


def _covariances(normal: Gaussians, i: int, j: int) -> np.ndarray:
    each = normal.structure.each(normal.covariances, *normal.means.shape)
    return each[:, i, j] if each.ndim == 3 else each[:, i] * (i == j)
