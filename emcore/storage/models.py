"""Models as plain values. To make a class storable, add it to KINDS."""

import warnings
from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple

from emcore import hmm
from emcore.estimators.bayesian_mixture import BayesianGaussianMixture
from emcore.estimators.gaussian_mixture import GaussianMixture
from emcore.estimators.hmm import HMM
from emcore.estimators.mixture import Mixture
from emcore.estimators.run_em import EMResult
from emcore.storage import any_family, families, gaussians, hmmlearn_classes, record
from emcore.storage.errors import entries, expect, unknown
from emcore.storage.own_families import OwnFamilies

COMMON = ("class", "settings", "record", "record_is_current")


class Kind(NamedTuple):
    """How an estimator is stored, beside its settings and the record of its fit."""

    cls: type
    sections: tuple[str, ...]
    #: Gives the sections. Those that are None are left out.
    describe: Callable[[Any, OwnFamilies], dict[str, Any]]
    #: Puts them into a new instance, and raises if they are not valid.
    restore: Callable[[Any, dict[str, Any], OwnFamilies], None]


_HMMLEARN = hmmlearn_classes.SECTIONS, hmmlearn_classes.describe, hmmlearn_classes.restore
#: By the names that files use, which never change.
KINDS = {
    "GaussianMixture": Kind(
        GaussianMixture, gaussians.SECTIONS, gaussians.describe, gaussians.restore
    ),
    "BayesianGaussianMixture": Kind(
        BayesianGaussianMixture,
        gaussians.BAYESIAN_SECTIONS,
        gaussians.describe_bayesian,
        gaussians.restore_bayesian,
    ),
    "Mixture": Kind(Mixture, any_family.SECTIONS, any_family.describe, any_family.restore),
    "HMM": Kind(HMM, any_family.CHAIN_SECTIONS, any_family.describe, any_family.restore),
    "hmm.GaussianHMM": Kind(hmm.GaussianHMM, *_HMMLEARN),
    "hmm.GMMHMM": Kind(hmm.GMMHMM, *_HMMLEARN),
    "hmm.CategoricalHMM": Kind(hmm.CategoricalHMM, *_HMMLEARN),
    "hmm.MultinomialHMM": Kind(hmm.MultinomialHMM, *_HMMLEARN),
    "hmm.PoissonHMM": Kind(hmm.PoissonHMM, *_HMMLEARN),
}


def describe(model: Any, own: OwnFamilies) -> dict[str, Any]:
    if type(model) is EMResult:
        name, sections = "EMResult", {"parameters": model.params_}
    else:
        name, settings = _name_of(model), families.plain_settings(model)
        if settings.get("callback") is not None:
            settings["callback"] = None
            text = "The callback is not saved. Set it again before you fit the loaded model."
            warnings.warn(text, stacklevel=3)
        if settings.get("device") is not None:
            settings["device"] = str(settings["device"])
        if "family" in settings:
            settings["family"] = families.describe(settings["family"], own)
        own.closed = True
        sections = {"settings": settings} | KINDS[name].describe(model, own)
        sections = {key: value for key, value in sections.items() if value is not None}
    sections |= {"record": record.describe(model), "record_is_current": model._is_as_fitted()}
    return {"class": name} | sections


def _name_of(model: Any) -> str:
    for name, kind in KINDS.items():
        if type(model) is kind.cls:
            return name
    bases = [name for name, kind in KINDS.items() if isinstance(model, kind.cls)]
    hint = f" A file holds no code, so a subclass would come back as {bases[0]}." if bases else ""
    if hasattr(model, "best_"):
        hint = " Save its best_."
    given = f"{type(model).__module__}.{type(model).__name__}".removeprefix("builtins.")
    raise TypeError(f"save(model, path) takes one of emcore's models, not a {given}.{hint}")


def rebuild(description: Any, own: OwnFamilies) -> Any:
    name = expect(description, dict, "the model")["class"]
    facts = record.attributes(description["record"])
    if name == "EMResult":
        entries(description, (*COMMON, "parameters"), "model")
        model: Any = EMResult(description["parameters"], **facts)
    elif name in KINDS:
        kind = KINDS[name]
        entries(description, COMMON + kind.sections, "model")
        settings = entries(description["settings"], signature(kind.cls).parameters, "settings")
        if "family" in settings:
            settings["family"] = families.rebuild(settings["family"], own)
        model = kind.cls(**settings)
        kind.restore(model, {n: v for n, v in description.items() if n not in COMMON}, own)
        vars(model).update(facts)
    else:
        raise unknown("class", name)
    vars(model).pop("_fingerprint", None)
    if expect(description["record_is_current"], bool, "record_is_current"):
        for entry in record.WHOLE + (("n_observations",) if name in KINDS else ()):
            if f"{entry}_" not in facts:
                raise ValueError(f"the record of the fit lacks {entry}")
        model._mark_as_fitted()
    return model
