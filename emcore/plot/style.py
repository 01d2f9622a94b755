"""What all pictures share: colours, text, legends and scales."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

#: Six of Okabe and Ito's colours for colour-blind readers, and then four of Paul Tol's.
PALETTE = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00",
    "#332288", "#999933", "#882255", "#44aa99",
)  # fmt: skip
INK, MUTED, DATA = "#222222", "#707070", "#d4d4d4"
#: Users' text is neither mathtext nor TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
HALO = [patheffects.withStroke(linewidth=2.5, foreground="white")]
#: With more components than this, their numbers in the picture stand in for a legend.
MAX_LEGEND = 10


def color(k: int) -> str:
    """The colour of component or state `k`, in every picture."""
    turn, place = divmod(k, len(PALETTE))
    base = np.array(to_rgb(PALETTE[place]))
    return to_hex(tuple((base, 0.6 * base, 0.4 + 0.6 * base)[turn % 3]))


def generator(stream: int) -> np.random.Generator:
    """The same numbers each time. With a seed that users choose, such as 0, they could be those
    that simulated the data, and a sample would hold the rows of one component."""
    return np.random.default_rng(np.random.SeedSequence(0x5EED_9107, spawn_key=[stream]))


def new_figure(width: float = 6.4, height: float = 4.4) -> Figure:
    # Only here, so that callers who bring their own axes never load pyplot.
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def axes_or_new(ax: Any, *size: float) -> Axes:
    if ax is None:
        return new_figure(*size).add_subplot()
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def short(text: object, most: int = 40) -> str:
    """On one line, and cut in the middle, since names often differ at their ends."""
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    return line if len(line) <= most else f"{line[: most // 2]}…{line[1 - most // 2 :]}"


def rows_text(count: int | np.integer) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def share_text(share: float) -> str:
    return (
        f"{share:.0%}"
        if share >= 0.0095
        else f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"
    )


def annotate(ax: Axes, notes: Iterable[str]) -> None:
    """Small print above the axes. The place of the title stays free."""
    ax.set_title("\n".join(filter(None, notes)), loc="right", fontsize=8, color=MUTED, **PLAIN)


def legend(parent: Any, handles: Sequence[Any], **settings: Any) -> None:
    if not handles:
        return
    settings = {"loc": "best", "fontsize": 8, "framealpha": 0.85, "edgecolor": "none"} | settings
    for text in parent.legend(handles=handles, **settings).get_texts():
        text.set(**PLAIN)


def number(ax: Axes, k: int, place: Any, **settings: Any) -> None:
    """A component's number, for readers who cannot tell its colour."""
    look: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8, "weight": "bold"}
    text = ax.annotate(str(k), place, color=INK, path_effects=HALO, **look | settings)
    text.set_in_layout(False)


def magnify(ax: Axes, centre: float, unit: float, low: float, high: float, name: str) -> None:
    """A y axis that is linear within `unit` of `centre` and logarithmic beyond, from `low` to
    `high`. Differences of 2 and of a million both matter in a likelihood."""

    def forward(values: Any) -> Any:
        return np.arcsinh((values - centre) / unit)

    def inverse(places: Any) -> Any:
        return centre + unit * np.sinh(np.clip(places, -300, 300))

    def label(value: float, _: int) -> str:
        gap = value - centre
        text = f"{gap:+,.0f}" if unit / 2 < abs(gap) < 1e9 else f"{gap:+.3g}"
        return name if abs(gap) < 1e-6 * unit else text.replace("-", "\N{MINUS SIGN}")

    ends = forward(np.array([min(low, centre), max(high, centre)]))
    ends += np.array([-1, 1]) * (0.05 * np.ptp(ends) + 0.2)
    limits = inverse(ends)
    gaps = unit * 10.0 ** np.arange(0, 40, 1 + np.ptp(ends) // 25)
    gaps = gaps[gaps >= unit * (1 + np.ptp(ends) // 15)]
    ticks = centre + np.concatenate([-gaps[::-1], [0], gaps])
    ax.set_yscale("function", functions=(forward, inverse))
    ax.set_ylim(*limits)
    ax.yaxis.set_major_locator(FixedLocator(ticks[(ticks >= limits[0]) & (ticks <= limits[1])]))
    ax.yaxis.set_major_formatter(FuncFormatter(label))
    ax.yaxis.set_minor_locator(NullLocator())
    ax.grid(axis="y", color=DATA, linewidth=0.5)
    ax.set_axisbelow(True)
