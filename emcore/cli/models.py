"""From the options to an estimator that is ready to be fitted."""

from argparse import Namespace
from typing import Any

import emcore
from emcore.cli.arguments import FAMILIES

#: The families that take each option.
TAKEN_BY = {
    "covariance": ("gaussian", "student-t", "lognormal", "linear-regression"),
    "response": ("linear-regression", "poisson-regression"),
    "trials": ("binomial",),
    "censored": ("gaussian", "lognormal", "exponential", "linear-regression"),
}
NEEDED = ("response", "trials")


def check_options(args: Namespace) -> None:
    """Refuse those that do not go together, and fill in those that follow from others."""
    for option, takers in TAKEN_BY.items():
        given = getattr(args, option) is not None
        if given and args.family not in takers:
            raise ValueError(f"--{option} needs --family {' or '.join(takers)}.")
        if not given and option in NEEDED and args.family in takers:
            raise ValueError(f"--family {args.family} needs --{option}.")
    args.hmm = args.hmm or args.sequence is not None
    if args.hmm and args.noise:
        raise ValueError("--noise is for mixtures, and cannot go with --hmm.")
    args.structures = _structures(args)


def _structures(args: Namespace) -> list[str]:
    if args.family not in TAKEN_BY["covariance"]:
        return []
    from emcore.families.patterns import MCLUST, find_any_structure

    default = "all" if args.family == "gaussian" and len(args.k) > 1 else "full"
    names: list[str] = []
    for name in map(str.strip, (args.covariance or default).split(",")):
        own = name.upper() if name.upper() in MCLUST else name.lower()
        names += MCLUST if own == "all" else [own]
    for name in names:
        try:
            find_any_structure(name)
        except ValueError:
            raise ValueError(
                f"--covariance has no structure {name!r}. It takes full, tied, diag, spherical, "
                f"{', '.join(MCLUST)} or all."
            ) from None
    return list(dict.fromkeys(names))


def estimator(args: Namespace, settings: dict[str, Any]) -> Any:
    """The first candidate. `settings` are those of its family that name columns."""
    shape = {"covariance_type": args.structures[0]} if args.structures else {}
    common = {"random_state": args.seed, "n_threads": args.threads}
    if args.family == "gaussian" and not (args.hmm or args.noise or settings):
        return emcore.GaussianMixture(args.k[0], **shape, **common)
    family = getattr(emcore.families, FAMILIES[args.family])(**shape, **settings)
    if args.hmm:
        return emcore.HMM(family, args.k[0], **common)
    return emcore.Mixture(family, args.k[0], noise=args.noise, **common)
