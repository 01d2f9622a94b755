"""Fits the candidates of a selection: together if they are plain Gaussians, or else one by one."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import log
from typing import Any

import numpy as np

from emcore.estimators import inputs
from emcore.estimators.base import BaseMixture
from emcore.estimators.gaussian_mixture import GaussianMixture
from emcore.estimators.mixture import Mixture
from emcore.execute.rows import Rows
from emcore.families.gaussian import Gaussian
from emcore.families.patterns import find_any_structure
from emcore.models.mixture import MixtureParams
from emcore.models.survey import Survey
from emcore.models.sweep import Key, Optimum, Sweep
from emcore.report.candidates import Candidate
from emcore.report.view import view_of
from emcore.table import Table

#: The settings under which a sweep fits what the estimator would.
HARMLESS = {
    "n_components", "covariance_type", "family", "random_state", "n_threads", "verbose", "device",
}  # fmt: skip
#: So many of a sweep's best candidates also get a whole search of their own.
FINALISTS = 3
#: And at most so many of those that it left degenerate.
RETRIALS = 12
#: The lower, the better; infinite for a candidate that may not win.
Ranking = Callable[[Candidate], float]


class Contest:
    def __init__(
        self, template: Any, candidates: list[Candidate], X: Any, keywords: Mapping[str, Any]
    ) -> None:
        self.template, self.candidates, self.X, self.keywords = template, candidates, X, keywords
        self._sweep: Sweep | None = None

    def run(self, criterion: str) -> None:
        data = self._plain_rows(self.keywords)
        if data is None or all(one.n_components > data.n_rows for one in self.candidates):
            for candidate in self.candidates:
                self._fit(candidate)
            return
        keys = [_key(candidate) for candidate in self.candidates]
        self._sweep = Sweep(
            data,
            list(dict.fromkeys(structure for structure, _ in keys)),
            [K for K in {K for _, K in keys} if data.n_rows >= K],
            log(data.total_weight) / 2 if criterion in ("bic", "icl") else 1.0,
            inputs.as_generator(self.template.random_state),
        )
        self._sweep.run()
        self._take_from_sweep()

    def finish(self, ranking: Ranking) -> None:
        """Until the best candidates have all had a whole fit."""
        retrials = 0
        while self._sweep is not None:
            leaders = sorted(self.candidates, key=ranking)[:FINALISTS]
            waiting = [one for one in leaders if one.model is None and one.error is None]
            if not waiting and retrials < RETRIALS:
                waiting, retrials = self._worth_a_retrial(leaders[0], ranking), retrials + 1
            if not waiting:
                return
            self._polish(waiting[0], self._sweep)

    def _worth_a_retrial(self, leader: Candidate, ranking: Ranking) -> list[Candidate]:
        """Degenerate ones that would win if they were not, and are no more than a size larger.

        A sweep's starts may all give one stray row a component, where a search finds a sound fit.
        """
        raw = {
            i: ranking(replace(one, degenerate=False))
            for i, one in enumerate(self.candidates)
            if one.degenerate and one.model is None and one.n_components <= leader.n_components + 1
        }
        ahead = [
            self.candidates[i] for i in sorted(raw, key=raw.__getitem__) if raw[i] < ranking(leader)
        ]
        tried = Counter(one.n_components for one in self.candidates if one.model is not None)
        # Of each size, the freest structure is the likeliest to find room for such a row.
        return sorted(
            ahead,
            key=lambda one: (
                tried[one.n_components],
                0 if tried[one.n_components] % 2 else -one.n_parameters,
            ),
        )

    def held_out(self, weights: np.ndarray) -> list[float]:
        """Of each candidate: the log-likelihood of the same data under other weights."""
        keywords = {**self.keywords, "sample_weight": weights}
        data = self._plain_rows(keywords)
        scores = []
        for one in self.candidates:
            if one.error is not None:
                scores.append(np.nan)
            elif self._sweep is None or data is None:
                scores.append(_total(one.model, self.X, keywords))
            else:
                climb = self._sweep.found[_key(one)].climb
                scores.append(data.total(climb.model.score, climb.point.params).log_likelihood)
        return scores

    def _plain_rows(self, keywords: Mapping[str, Any]) -> Rows | None:
        """The rows, if the candidates are Gaussians that differ only in size and structure."""
        template, weights = self.template, keywords.get("sample_weight")
        if type(template) not in (GaussianMixture, Mixture) or not _is_default(template):
            return None
        families = [one.settings.get("family", Gaussian()) for one in self.candidates]
        if (
            len({one.covariance_type for one in self.candidates}) < 2
            or any(type(family) is not Gaussian or family.censored for family in families)
            or any(value is not None for name, value in keywords.items() if name != "sample_weight")
        ):
            return None
        if isinstance(template, GaussianMixture):
            return template._training_rows(self.X, weights)
        return inputs.as_rows(Table(self.X).numbers(), weights, template.n_threads)

    def _take_from_sweep(self) -> None:
        assert self._sweep is not None
        for one in self.candidates:
            found = self._sweep.found.get(_key(one))
            if found is None:
                one.error = ValueError(f"The rows cannot support {one.n_components} components.")
            elif one.model is None and one.log_likelihood != found.climb.point.objective:
                self._take(one, found, self._sweep.survey)

    def _take(self, one: Candidate, found: Optimum, survey: Survey) -> None:
        point = found.climb.point
        one.log_likelihood, one.n_parameters = point.objective, found.n_parameters
        one.classified = _classified(survey.data, point.params)
        one.degenerate = found.degenerate
        one.converged, one.n_observations = found.converged, survey.data.total_weight

    def _polish(self, one: Candidate, sweep: Sweep) -> None:
        """The better of its own search, and of a climb on from what the sweep found."""
        found = sweep.found[_key(one)]
        was_sound, reached = not one.degenerate, one.log_likelihood
        self._fit(one)
        searched = one.model
        if was_sound and (one.error or one.degenerate or one.log_likelihood < reached - 0.01):
            self._fit(one, found.climb.point.params)
            if searched is not None and one.error is None:
                earlier = [
                    r._replace(fate="lower") if r.fate == "best" else r for r in searched.restarts_
                ]
                one.model.restarts_ = earlier + one.model.restarts_
        elif not (one.error or one.degenerate) and (
            not was_sound or one.log_likelihood > reached + 0.5
        ):
            view = view_of(searched)
            sweep.offer(_key(one), MixtureParams(view.weights, view.components))
            self._take_from_sweep()

    def _fit(self, one: Candidate, start: MixtureParams | None = None) -> None:
        model = one.estimator(self.template)
        given = {} if start is None else _starting_at(model, start)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                model.set_params(**given).fit(self.X, **self.keywords)
            except ValueError as error:
                one.error = error
                return
        one.model, one.caught, one.error = model.set_params(**dict.fromkeys(given)), caught, None
        self._measure(one, model)

    def _measure(self, one: Candidate, model: Any) -> None:
        one.log_likelihood, one.converged = model.log_likelihood_, model.converged_
        # hmmlearn's classes stand for an HMM, and read their rows in their own way.
        inner, X = model._ready(self.X) if hasattr(model, "_ready") else (model, self.X)
        keywords = dict(self.keywords)
        weights, one.n_parameters = keywords.pop("sample_weight", None), inner.n_parameters_
        if isinstance(inner, BaseMixture):
            y, labels = keywords.pop("y", None), keywords.pop("labels", None)
            rows, params = inner._prepare(X, y, keywords, weights)
            rows.labels = inputs.as_labels(labels, rows.n_rows, len(params.weights))
            one.classified = _classified(rows, params)
        else:
            reading, chain = inner._prepare(X, keywords.pop("lengths", None), keywords, weights)
            path = reading.data.evaluate(chain.chain, chain.components, "path").values
            along = reading.data.labelled(path).accumulate(chain.chain, chain.components)
            rows, one.classified = reading.data.rows, along.log_likelihood
            params = MixtureParams(along.arrays[0] / along.weight, chain.components)
        one.n_observations = rows.total_weight
        variances = view_of(model).family.cell_variances(params.components)
        spikes = Survey(rows).has_spikes(params.weights, variances)
        one.degenerate = bool(model.degenerate_.any()) or spikes


def _key(candidate: Candidate) -> Key:
    return find_any_structure(candidate.covariance_type), candidate.n_components


def _is_default(estimator: Any) -> bool:
    usual = type(estimator)(**({"family": Gaussian()} if isinstance(estimator, Mixture) else {}))
    pairs = zip(estimator.get_params(False).items(), usual.get_params(False).values(), strict=True)
    return all(
        name in HARMLESS or (type(value) is type(default) and value == default)
        for (name, value), default in pairs
    )


def _starting_at(model: Any, start: MixtureParams) -> dict[str, Any]:
    weights, components = start
    if isinstance(model, Mixture):
        values = {"means": components.means, "covariances": components.covariances}
        return {"init": {"weights": weights} | values}
    precisions = components.structure.square(components.factors)
    return {"weights_init": weights, "means_init": components.means, "precisions_init": precisions}


def _classified(rows: Rows, params: MixtureParams) -> float:
    return rows.total(lambda own, batch: batch.accumulate(*own, hard=True), params).log_likelihood


def _total(model: Any, X: Any, keywords: Mapping[str, Any]) -> float:
    if isinstance(model, BaseMixture):
        unlabelled = {name: value for name, value in keywords.items() if name != "labels"}
        return model.score(X, **unlabelled) * float(np.sum(keywords["sample_weight"]))
    per_row = dict(keywords)
    lengths, weights = per_row.pop("lengths"), per_row.pop("sample_weight")
    reading, _ = model._prepare(X, lengths, per_row, weights)
    # A symbol that this fold's fit never saw costs every candidate the same, and rules none out.
    params = model._params(reading.family.strictly(False))
    return reading.data.accumulate(params.chain, params.components, False).log_likelihood
