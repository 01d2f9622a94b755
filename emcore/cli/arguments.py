"""The commands and their options. Nothing slow to import belongs here."""

import argparse
import codecs
import re
from collections.abc import Callable
from typing import NoReturn

from emcore import __version__
from emcore.cli import console

#: The classes in `emcore.families`, by their names here.
FAMILIES = {
    "gaussian": "Gaussian",
    "student-t": "StudentT",
    "lognormal": "LogNormal",
    "exponential": "Exponential",
    "gamma": "Gamma",
    "bernoulli": "Bernoulli",
    "binomial": "Binomial",
    "poisson": "Poisson",
    "negative-binomial": "NegativeBinomial",
    "categorical": "Categorical",
    "multinomial": "Multinomial",
    "linear-regression": "LinearRegression",
    "poisson-regression": "PoissonRegression",
}
CRITERIA = ("bic", "icl", "aic", "held-out")
MOST_COMPONENTS = 10_000


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        console.say(f"emcore: error: {message}. See {self.prog} --help.")
        self.exit(2)


def parser() -> Parser:
    top = Parser(
        prog="emcore",
        description="Fit mixtures and hidden Markov models to a table, and use them.",
        epilog="Example: emcore fit data.csv -k 1-9 --plot fit.png",
    )
    top.add_argument("--version", action="version", version=f"emcore {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (purpose, declare) in COMMANDS.items():
        # Abbreviations would stop working in scripts whenever an option is added.
        declare(commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False))
    return top


def _fit(command: Parser) -> None:
    _file(command)
    add = command.add_argument_group("the model").add_argument
    add(
        "-k",
        type=_sizes,
        required=True,
        help="the number of components or states, as in 3; or those to choose from: 1-9 or 2,4,8",
    )
    add(
        "--family",
        type=str.lower,
        choices=FAMILIES,
        default="gaussian",
        metavar="NAME",
        help=f"{', '.join(FAMILIES)} (default: gaussian)",
    )
    add(
        "--covariance",
        metavar="NAMES",
        help="full, tied, diag, spherical, mclust's EII to VVV, several with commas, or all "
        "(default: all for Gaussians with several K, and otherwise full)",
    )
    add("--criterion", type=str.lower, choices=CRITERIA, help="to choose by (default: bic)")
    add("--noise", action="store_true", help="add a uniform component that takes outliers")
    add("--hmm", action="store_true", help="fit a hidden Markov model to the rows in their order")
    _seed(add)
    _threads(add)

    add = command.add_argument_group("columns, by name or by position from 1").add_argument
    add("--columns", metavar="A,B", help="those to model (default: those of numbers, except ids)")
    add("--exclude", metavar="A,B", help="those to leave out")
    add("--weights", metavar="COLUMN", help="how often each row, or its sequence, counts")
    _sequence(add)
    add("--response", metavar="A,B", help="what a regression explains by the other columns")
    add("--trials", metavar="COLUMN|N", help="a binomial's trials: a column, or one number")
    add("--censored", metavar="COLUMN", help="1 if the true value is above, -1 if below, else 0")
    _reading(command)

    add = command.add_argument_group("output").add_argument
    add("--save", metavar="MODEL", help="keep the model in this file")
    add("--plot", metavar="PICTURE", help="draw the fit in a .png, .pdf or .svg file")
    _json(add)


def _predict(command: Parser) -> None:
    _model(command)
    _file(command)
    add = command.add_mutually_exclusive_group().add_argument
    add("--probabilities", action="store_true", help="also add each component's probability")
    add("--impute", action="store_true", help="fill the missing cells, and add no column")
    add = command.add_argument
    add("--columns", metavar="A,B", help="those that stand for the model's, if their names differ")
    _sequence(add)
    _threads(add)
    _writing(command)
    _reading(command)


def _sample(command: Parser) -> None:
    _model(command)
    add = command.add_mutually_exclusive_group(required=True).add_argument
    add("-n", type=_at_least(1), help="the number of rows")
    add("--given", metavar="FILE", help="a table of predictors or trials: one draw for each row")
    add = command.add_argument
    add("--trials", type=_at_least(0), metavar="N", help="of each binomial or multinomial row")
    _seed(add)
    _writing(command)
    _reading(command)


def _info(command: Parser) -> None:
    _model(command)
    _json(command.add_argument)


COMMANDS: dict[str, tuple[str, Callable[[Parser], None]]] = {
    "fit": ("Fit a model to a table, or choose the best of several.", _fit),
    "predict": ("Write a table's rows with labels, probabilities or filled gaps.", _predict),
    "sample": ("Draw random rows from a saved model.", _sample),
    "info": ("Describe a saved model.", _info),
}

Add = Callable[..., object]


def _file(command: Parser) -> None:
    about = "CSV or TSV (also .gz), .parquet or .npy; - is standard input"
    command.add_argument("file", metavar="FILE", help=about)


def _model(command: Parser) -> None:
    command.add_argument("model", metavar="MODEL", help="from emcore fit --save, or emcore.save")


def _seed(add: Add) -> None:
    add("--seed", type=_at_least(0), default=0, metavar="N", help="of all chance (default: 0)")


def _threads(add: Add) -> None:
    add("--threads", type=_at_least(1), metavar="N", help="the most to run (default: all cores)")


def _sequence(add: Add) -> None:
    add("--sequence", metavar="COLUMN", help="names each row's sequence, in a hidden Markov model")


def _json(add: Add) -> None:
    add("--json", action="store_true", help="print one JSON object, and not the summary")


def _reading(command: Parser) -> None:
    add = command.add_argument_group("reading the table").add_argument
    add("--na", action="append", default=[], metavar="WORD", help="one more word for missing")
    add("--decimal", choices=".,", metavar="MARK", help="the decimal mark: . or , (default: .)")
    add("--thousands", choices=list(",.' "), metavar="MARK", help="the mark between thousands")
    add("--sep", type=_separator, metavar="MARK", help="between cells (default: , ; | or tab)")
    add("--skip", type=_at_least(0), default=0, metavar="N", help="lines to ignore at the top")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row has names")
    add("--encoding", type=_encoding, metavar="NAME", help="such as cp1252 (default: utf-8)")
    add("--format", choices=("csv", "gz", "parquet", "npy"), help="(default: by the file's name)")


def _writing(command: Parser) -> None:
    add = command.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help="CSV, .tsv, .gz or .parquet (default: print CSV)")
    add("--verbatim", action="store_true", help="put no ' before text that looks like a formula")


def _at_least(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return read


def _sizes(text: str) -> list[int]:
    sizes: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"([0-9]+)(?:(?:-|:|\.\.)([0-9]+))?", part.strip())
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= MOST_COMPONENTS:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a number from 1 to {MOST_COMPONENTS:,}, or a range such as 1-9"
            )
        sizes.update(range(first, last + 1))
    return sorted(sizes)


def _separator(text: str) -> str:
    mark = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(mark) != 1 or mark in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one mark, tab or space")
    return mark


def _encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding") from None
    return codecs.lookup(text).name
