"""`emcore info`."""

from argparse import Namespace

import emcore
from emcore.cli import describe
from emcore.cli.console import reporting


def run(args: Namespace) -> None:
    with reporting():
        model = emcore.load(args.model)
        text = describe.as_json(model) if args.json else str(model.summary())
    print(text)
