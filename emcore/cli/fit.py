"""`emcore fit`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any

import emcore
from emcore.cli import describe, models
from emcore.cli.console import reporting, say
from emcore.cli.output import check_outputs, writing
from emcore.cli.sheet import open_sheet
from emcore.cli.training import Training, read_training

PICTURES = ("png", "pdf", "svg", "jpg", "jpeg")
TABLES = (".csv", ".tsv", ".parquet", ".pq", ".npy", ".xls", ".xlsx")


def run(args: Namespace) -> None:
    models.check_options(args)
    check_outputs({"--save": args.save, "--plot": args.plot}, args.file)
    # As in `--save a.csv b.csv`, which would put a model in the place of data.
    if (suffix := Path(args.save or "").suffix.lower()) in TABLES:
        raise ValueError(
            f"--save writes a model, not a {suffix} table. Give it a name such as model.emcore; "
            "emcore predict writes the labelled rows."
        )
    picture = Path(args.plot or "").suffix.lower().removeprefix(".")
    if args.plot:
        if picture not in PICTURES:
            raise ValueError(f"--plot needs a name that ends in .{' or .'.join(PICTURES)}.")
        import_module("matplotlib")
    with _importing(), open_sheet(args.file, args, flags=args.family == "bernoulli") as sheet:
        data = read_training(sheet, args)

    with reporting(data.rows.reword) as warned:
        model, selection = _fitted(data, args)
        if args.save:
            with writing(args.save) as file:
                emcore.save(model, file)
            say(f"Saved the model in {args.save}.")
        if args.plot:
            figure = emcore.plot.overview(model, data.X, selection=selection, **data.keywords)
            with writing(args.plot) as file:
                figure.savefig(file, format=picture)
            say(f"Drew the fit in {args.plot}.")
        if args.json:
            about = {"n_rows": data.X.num_rows, "left_out": data.left_out, "seed": args.seed}
            text = describe.as_json(model, selection, **about, warnings=warned)
        else:
            text = f"{selection}\n\n" * (selection is not None) + str(model.summary())
    print(text)


@contextmanager
def _importing() -> Iterator[None]:
    """Load the estimators meanwhile. That takes as long as reading millions of rows."""

    def load() -> None:
        # The import that follows will report it.
        with suppress(Exception):
            import_module("emcore.estimators.gaussian_mixture")

    # Not a daemon: one that is stopped within an import can keep Python from exiting.
    thread = Thread(target=load)
    thread.start()
    yield
    thread.join()


def _fitted(data: Training, args: Namespace) -> tuple[Any, Any]:
    """The model, and the selection that it won if there was one."""
    estimator = models.estimator(args, data.settings)
    n_candidates = len(args.k) * max(1, len(args.structures))
    if n_candidates == 1 and args.criterion is None:
        # A progress bar is for a person, and would clutter a log.
        estimator.set_params(verbose=int(sys.stderr.isatty())).fit(data.X, **data.keywords)
        return estimator.set_params(verbose=0), None
    criterion = args.criterion or "bic"
    say(f"Choosing among {n_candidates:,} models by {criterion}...")
    selection = emcore.select(
        estimator,
        data.X,
        args.k,
        covariance_type=args.structures or None,
        criterion=criterion.replace("-", "_"),
        **data.keywords,
    )
    return selection.best_, selection
