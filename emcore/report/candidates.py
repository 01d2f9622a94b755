"""The models that `select` compares, and what each one's fit comes to."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import nan
from numbers import Integral
from typing import Any

from sklearn.base import clone

from emcore.checks import check_setting
from emcore.families.base import Family
from emcore.families.covariance import STRUCTURES
from emcore.families.patterns import MCLUST, find_any_structure


@dataclass
class Candidate:
    #: The estimator's settings that differ.
    settings: dict[str, Any]
    family: str
    covariance_type: str | None
    n_components: int
    log_likelihood: float = nan
    n_parameters: int = 0
    #: With each row given whole to its likeliest component, or along the likeliest path.
    classified: float = nan
    held_out: float = nan
    n_observations: float = nan
    degenerate: bool = False
    converged: bool = False
    error: Exception | None = None
    #: If it has had a whole fit of its own: the estimator, and what that warned of.
    model: Any = None
    caught: list[warnings.WarningMessage] = field(default_factory=list)

    def estimator(self, template: Any) -> Any:
        return clone(template).set_params(**self.settings)


def list_candidates(
    estimator: Any, n_components: Any, covariance_type: Any, family: Any
) -> list[Candidate]:
    settings = estimator.get_params(deep=False)
    size = "n_states" if "n_states" in settings else "n_components"
    sizes = _listed("n_components", n_components, Integral)
    for K in sizes:
        check_setting("Each of n_components", K, Integral, 1)
    kinds = _listed("covariance_type", covariance_type, str)
    if kinds == ["all"]:
        # hmmlearn's classes have only scikit-learn's four.
        kinds = list(STRUCTURES if hasattr(estimator, "_predictor") else MCLUST)
    for kind in kinds:
        if kind is not None:
            find_any_structure(kind)
    return [
        Candidate(own | {size: int(K)}, name, kind, int(K))
        for own, name, kind in _variants(estimator, settings, kinds, family)
        for K in sizes
    ]


def _listed(name: str, values: Any, single: type) -> list[Any]:
    listed = (
        [values] if isinstance(values, single | str) or not isinstance(values, Iterable) else values
    )
    if not (listed := list(dict.fromkeys(listed))):
        raise ValueError(f"{name} is empty, so there is nothing to choose from.")
    return listed


def _variants(
    estimator: Any, settings: Mapping[str, Any], kinds: Any, family: Any
) -> Iterator[tuple[dict[str, Any], str, str | None]]:
    """Each one's settings, and the names of its family and covariances."""
    title = type(estimator).__name__
    if "family" not in settings:
        if family is not None:
            raise ValueError(f"{title} has one family. To compare several, use Mixture or HMM.")
        if "covariance_type" not in settings and kinds != [None]:
            raise ValueError(f"{title} has no covariance_type.")
        for kind in kinds:
            own = {} if kind is None else {"covariance_type": kind}
            name = title.removesuffix("Mixture").removesuffix("HMM")
            yield own, name, kind or settings.get("covariance_type")
        return
    families = _listed("family", settings["family"] if family is None else family, Family)
    _check_comparable(families)
    if kinds != [None] and not any("covariance_type" in one.get_params() for one in families):
        raise ValueError(f"{families[0]!r} has no covariance_type.")
    for one in families:
        shaped = "covariance_type" in one.get_params()
        for kind in kinds if shaped else [None]:
            own = one if kind is None else clone(one).set_params(covariance_type=kind)
            name = type(one).__name__ if shaped else repr(one).removesuffix("()")
            yield {"family": own}, name, kind or own.get_params().get("covariance_type")


def _check_comparable(families: list[Any]) -> None:
    for one in families:
        if not isinstance(one, Family):
            raise ValueError(
                f"family must hold instances, such as families.Poisson(), not {one!r}."
            )
    if len({one.models_y or bool(one.references("y")) for one in families}) > 1:
        raise ValueError("A regression models y and other families X, so they do not compare.")
    counts = {one.support.whole: one for one in families if not one.picks_columns}
    if len(counts) > 1:
        raise ValueError(
            f"{counts[True]!r} gives probabilities and {counts[False]!r} densities, so their "
            "likelihoods do not compare."
        )
