"""A family's parameters as tables, with a column for each component."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, combinations, islice, product
from math import ceil, log10, prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from emcore.families.base import Family
from emcore.families.categorical import Categorical
from emcore.families.contract import Values
from emcore.families.gaussian import Gaussian
from emcore.families.product import Product
from emcore.families.regression import Regression
from emcore.families.states import WEIGHTS, States
from emcore.report.summary_layout import Section, counted, label

#: The name of a row, and its place in one component's value.
Entry = tuple[str, tuple[int, ...]]


class Limits(NamedTuple):
    components: int | None
    rows: int | None


def parameter_sections(
    family: Family, values: Values, shown: np.ndarray, limits: Limits, names: Mapping[str, str]
) -> Iterator[Section]:
    """`names` has the attributes that are not named after their parameter."""
    each = {n: v[None] if family.is_shared(n) else v[shown] for n, v in values.items()}
    for section in _sections(family, each, list(map(str, shown)), limits):
        yield section._replace(title=label(names.get(section.title, f"{section.title}_")))


def _sections(
    family: Family, values: Values, heads: list[str], limits: Limits
) -> Iterator[Section]:
    """Each value has a first axis for the `heads`, or of length 1 if they share it."""
    if isinstance(family, Product):
        for part in family.parts:
            for section in _sections(part.family, part.own(values), heads, limits):
                yield section._replace(title=part.prefix + section.title)
    elif isinstance(family, States):
        yield from _within_states(family, values, heads, limits)
    else:
        for name, value in values.items():
            count, entries = _entries(family, name, value.shape[1:])
            rows = [
                [title, *_figures(name, np.moveaxis(value, 0, -1)[at])]
                for title, at in islice(entries, limits.rows)
            ]
            own = heads if len(value) == len(heads) else ["all"]
            yield Section(name, rows, own, _left_out(count - len(rows)))


def _within_states(
    family: States, values: Values, heads: list[str], limits: Limits
) -> Iterator[Section]:
    weights, M = values[WEIGHTS].T[: limits.rows], family.n_mix
    rows = [[f"part {m}", *map(probability, row)] for m, row in enumerate(weights)]
    kept = M if limits.components is None else min(M, 2 * limits.components // len(heads))
    note = "Below, the heading k.m stands for part m of k."
    note += f" The first {kept} parts of each are shown." if kept < M else ""
    yield Section(WEIGHTS, rows, heads, f"{_left_out(M - len(rows))} {note}".lstrip())
    inner = {
        name: value.repeat(kept, axis=0)
        if family.family.is_shared(name)
        else value[:, :kept].reshape(-1, *value.shape[2:])
        for name, value in values.items()
        if name != WEIGHTS
    }
    yield from _sections(
        family.family, inner, [f"{k}.{m}" for k in heads for m in range(kept)], limits
    )


def _left_out(count: int) -> str:
    return f"... and {counted(count, 'more row')}." if count else ""


def _entries(family: Family, name: str, shape: tuple[int, ...]) -> tuple[int, Iterable[Entry]]:
    """They are counted apart, since a matrix may have millions."""
    d, columns = family.d, family.columns or []

    def column(j: int) -> str:
        return _name(columns[j], "response" if family.models_y else "column")

    has_normal = isinstance(getattr(family, "normal", family), Gaussian)
    if has_normal and name in ("covariances", "scales") and len(shape) == 2:
        pairs = ((f"{column(i)}, {column(j)}", (i, j)) for i, j in combinations(range(d), 2))
        return d * (d + 1) // 2, chain(((column(j), (j, j)) for j in range(d)), pairs)
    if isinstance(family, Categorical) and name == "probs":
        levels = family.levels
        return sum(map(len, levels)), (
            (f"{column(j)} = {label(level)}", (j, c))
            for j in range(d)
            for c, level in enumerate(levels[j])
        )
    if isinstance(family, Regression) and name == "coefficients":
        return prod(shape), (
            (f"{column(j)} ~ {_name(predictor, 'column')}", (j, i))
            for j, (i, predictor) in product(range(d), enumerate(family.predictors))
        )
    if not shape:
        return 1, [(column(0) if d == 1 else "all columns", ())]
    # The axes of a user's parameter may match the columns by chance.
    if shape[0] == d and (family.columnwise or name in ("means", "intercepts") or has_normal):
        places = product(*map(range, shape))
        return prod(shape), (
            (f"{column(at[0])} {list(at[1:]) or ''}".rstrip(), at) for at in places
        )
    return prod(shape), ((str(list(at)), at) for at in product(*map(range, shape)))


def _name(column: Any, noun: str) -> str:
    return f"{noun} {column}" if isinstance(column, Integral) else label(column)


def _figures(name: str, values: np.ndarray) -> list[str]:
    if name == "probs":
        return list(map(probability, values))
    digits, spread, largest = 4, np.ptp(values), np.abs(values).max()
    if name in ("means", "intercepts") and spread > 1e-13 * largest:
        # An offset, as timestamps have, must not hide what tells the components apart.
        digits = max(digits, 2 + ceil(log10(largest / spread)))
    return [number(value, digits) for value in values]


def number(value: float, digits: int = 4) -> str:
    return f"{value:.0f}" if 10**digits - 1 <= abs(value) < 1e15 else f"{value:.{digits}g}"


def probability(p: float) -> str:
    """Only an exact 0 shows as 0, since that rules something out."""
    if 0 < p < 1e-10:
        return "~0"
    return f"{p:.{2 - int(log10(1 - p))}f}" if 1e-10 < 1 - p < 1e-3 else f"{p:.4g}"
