"""The candidates of a selection: a criterion against the number of components."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from emcore.plot import style
from emcore.report.selection import Selection
from emcore.report.view import view_of

NAMES = {"bic": "BIC", "icl": "ICL", "aic": "AIC", "held_out": "held-out log-likelihood"}
MARKERS = "os^vDP<>p*h"
#: So many curves differ in colour, and the next so many in their dashes.
N_COLOURS = 7


def selection(result: Any, *, ax: Any = None) -> Axes:
    """The criterion of each candidate of `emcore.select`, with the winner ringed.

    There is a curve for each structure or family, and the legend lists them from the best down.
    The scale is linear near the winner and logarithmic beyond. Degenerate fits are crosses.
    """
    if not isinstance(result, Selection):
        raise TypeError(f"Expected the result of emcore.select, not {type(result).__name__}.")
    key, table = result.criterion, result.table_
    sign = -1 if key == "held_out" else 1
    fitted = [row for row in table if np.isfinite(row[key])]
    sound = [row for row in fitted if not row["degenerate"]]
    ax = style.axes_or_new(ax)
    winner = table[result.best_index_]
    best, values = winner[key], [row[key] for row in sound]
    low, high = min(values), max(values)
    if any(row["degenerate"] and sign * row[key] < sign * best for row in fitted):
        # A spike's likelihood means nothing, so it gets only a strip beyond the winner.
        low, high = min(low, best - 10 * sign), max(high, best - 10 * sign)
    curves: dict[str, list[dict[str, Any]]] = defaultdict(list)
    varied = [name for name in ("family", "covariance_type") if len({r[name] for r in table}) > 1]
    for row in table:
        curves[_name(row, varied)].append(row)
    ranked = []
    for i, (name, rows) in enumerate(curves.items()):
        rows.sort(key=lambda row: row["n_components"])
        K, scores, frail = (
            np.array([r[c] for r in rows]) for c in ("n_components", key, "degenerate")
        )
        frail = frail.astype(bool) & np.isfinite(scores)
        look: dict[str, Any] = {"color": style.color(i % N_COLOURS), "markersize": 4.5}
        ax.plot(K[frail], scores[frail].clip(low, high), "x", gid="degenerate", **look)
        look |= {"marker": MARKERS[i % len(MARKERS)], "ls": ("-", "--", ":")[i // N_COLOURS % 3]}
        scores = np.where(frail, np.nan, scores)
        (line,) = ax.plot(K, scores, linewidth=1.1, label=name, **look)
        ranked.append((np.nan_to_num(sign * scores, nan=np.inf).min(), i, line))
    ring: dict[str, Any] = {"markersize": 14, "mfc": "none", "color": style.INK, "mew": 1.5}
    ax.plot(winner["n_components"], best, "o", gid="winner", **ring)
    style.magnify(ax, best, 10, low, high, f"{best:,.1f}")
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    chain = view_of(result.best_).moves is not None
    ax.set_xlabel(f"number of {'states' if chain else 'components'}")
    ax.set_ylabel(f"{NAMES[key]} ({'lower' if sign > 0 else 'higher'} is better)")
    handles = [line for *_, line in sorted(ranked)] if varied else []
    if len(sound) < len(fitted):
        handles.append(Line2D([], [], marker="x", ls="", color=style.INK, label="degenerate"))
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(handles) > 4 else {}
    style.legend(ax, handles, ncols=1 + len(handles) // 18, handlelength=2.6, **beside)
    chosen = ", ".join(filter(None, [_name(winner, varied), f"K = {winner['n_components']}"]))
    failed = len(table) - len(fitted)
    style.annotate(
        ax, [f"best: {chosen}" + f"; {failed} of {len(table)} fits failed" * (failed > 0)]
    )
    return ax


def _name(row: dict[str, Any], varied: list[str]) -> str:
    return style.short(" ".join(str(row[name]) for name in varied if row[name] is not None))
