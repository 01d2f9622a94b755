"""What the tests of pictures share."""

from io import BytesIO

import pandas as pd
from helpers import ROOT
from matplotlib.figure import Figure

GEYSER = pd.read_csv(ROOT / "examples" / "faithful.csv")


def blank():
    return Figure().add_subplot()


def marked(ax, name):
    """The artists with this label or id."""
    return [one for one in ax.get_children() if name in (one.get_label(), one.get_gid())]


def curve(ax, name):
    (line,) = marked(ax, name)
    return line.get_xydata().T


def note(ax):
    return ax.get_title("right")


def svg(figure):
    figure.savefig(text := BytesIO(), format="svg")
    return text.getvalue().decode()
