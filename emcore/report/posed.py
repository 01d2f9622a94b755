"""A fitted estimator and some data, as the objective that its fit maximised."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emcore.em.climb import Climb
from emcore.em.point import Point
from emcore.em.stopping import Stopping
from emcore.estimators import chain_settings, constraints, inputs
from emcore.estimators.gaussian_mixture import GaussianMixture
from emcore.estimators.hmm import HMM
from emcore.estimators.mixture import Mixture as MixtureEstimator
from emcore.execute.memory import MemoryRows
from emcore.execute.sequences import Sequences
from emcore.families.base import Family
from emcore.families.contract import Values
from emcore.families.gaussian import Gaussian
from emcore.models.fitting import Problem, judged
from emcore.models.hmm.model import ChainParams, HiddenMarkov
from emcore.models.mixture import Mixture, MixtureParams
from emcore.models.soundness import Judge
from emcore.models.survey import Survey
from emcore.table import Table


@dataclass(frozen=True)
class Posed:
    model: Mixture | HiddenMarkov
    data: MemoryRows | Sequences
    #: The estimator's parameters, by name.
    start: Values
    judge: Judge
    #: Of a Gaussian mixture, None: its rows may be such as no table holds.
    table: Table | None

    @property
    def family(self) -> Family:
        return self.model.family

    @property
    def rows(self) -> MemoryRows:
        return self.data.rows if isinstance(self.data, Sequences) else self.data

    @property
    def survey(self) -> Survey:
        return self.judge.survey

    def named(self, params: Any) -> Values:
        values = self.family.named(params.components)
        if isinstance(params, ChainParams):
            return {"start_probs": params.start_probs, "transitions": params.transitions} | values
        return {"weights": params.weights} | values

    def build(self, values: Values) -> Any:
        own = {name: np.ascontiguousarray(values[name]) for name in self.family.shapes(1)}
        if isinstance(self.model, Mixture):
            return self.model.build(np.ascontiguousarray(values["weights"]), own)
        moves = np.vstack([values["start_probs"], values["transitions"]])
        return ChainParams(np.ascontiguousarray(moves), self.family.build(own))

    def visit(self, params: Any) -> Point:
        return Point(self.model, params, self.data.total(self.model.expect, params))

    def climb(self, params: Any, stopping: Stopping) -> Climb:
        return Climb(self.model, self.data, params, accelerate=True).run(stopping)

    def unordered(self, point: Point) -> MixtureParams:
        """For a chain, the weights are the states' shares of the rows."""
        model = self.model
        return (model.unordered(point) if isinstance(model, HiddenMarkov) else point).params

    def degenerate(self, point: Point) -> np.ndarray:
        rows = point.stats.arrays[0] / self.survey.row_weight
        return self.judge.degenerate(self.unordered(point), rows)

    def with_family(self, family: Family) -> "Posed":
        model = self.model
        if isinstance(model, HiddenMarkov):
            return replace(self, model=HiddenMarkov(Mixture(family), model.dynamics))
        return replace(self, model=Mixture(family, model.proportions))


def check_kind(model: Any) -> None:
    if not (
        isinstance(model, GaussianMixture | MixtureEstimator | HMM) or hasattr(model, "_as_hmm")
    ):
        raise TypeError(
            "Expected a GaussianMixture, a Mixture, an HMM or a class of emcore.hmm, not "
            f"{type(model).__name__}."
        )


def pose(estimator: Any, X: Any, data: Mapping[str, Any]) -> Posed:
    """`data` holds the keywords of `fit`. The estimator is left as it is."""
    check_kind(estimator)
    if hasattr(estimator, "_as_hmm"):
        estimator, X = estimator._as_hmm(X)
    data = {name: value for name, value in data.items() if value is not None}
    if isinstance(estimator, HMM):
        return _pose_chain(estimator, X, data)
    y, weights, labels = (data.pop(name, None) for name in ("y", "sample_weight", "labels"))
    family, params = estimator._described()
    start = {"weights": params.weights} | family.named(params.components)
    if isinstance(estimator, GaussianMixture):
        for name in data:
            raise TypeError(f"GaussianMixture takes no {name}=.")
        table, rows = None, inputs.as_rows(X, weights, estimator.n_threads, "cpu")
        estimator._check_columns(X, rows)
        assert isinstance(rows, MemoryRows)
    else:
        table = estimator._matched(X, y, data)
        family, rows = estimator._weighted(family, table, weights)
    rows.labels = inputs.as_labels(labels, rows.n_rows, len(params.weights))
    K, survey = len(params.weights) - family.n_noise, Survey(rows)
    family, proportions = constraints.constrained(
        family.adapt(survey, K), survey, K, estimator.fixed, estimator.prior, start
    )
    model, judge = _judged(Mixture(family, proportions), survey, K, start)
    return Posed(model, _in_float64(rows), start, judge, table)


def _pose_chain(estimator: HMM, X: Any, data: dict[str, Any]) -> Posed:
    lengths, weights = data.pop("lengths", None), data.pop("sample_weight", None)
    reading, params = estimator._prepare(X, lengths, data, weights)
    K, survey = len(params.start_probs), Survey(reading.data.rows)
    family, dynamics, moves, start = chain_settings.read_settings(
        reading.family.adapt(survey, K),
        survey,
        K,
        estimator.params_,
        estimator.fixed,
        estimator.prior,
        estimator._least_concentration,
    )
    mixture, judge = _judged(Mixture(family), survey, K, start)
    start = {"start_probs": moves[0], "transitions": moves[1:]} | start
    return Posed(HiddenMarkov(mixture, dynamics), reading.data, start, judge, reading.table)


def _judged(model: Mixture, survey: Survey, K: int, start: Values) -> tuple[Mixture, Judge]:
    """With the higher floor of heavily tied data, unless the fit evidently had none."""
    problem = Problem(model, survey, K, np.random.default_rng(0), {})
    raised, judge = judged(problem, probe=True)
    if isinstance(family := raised.model.family, Gaussian) and raised.model is not model:
        lifted = family.build(start).covariances
        if not np.allclose(lifted, start["covariances"], rtol=1e-6, atol=0):
            return model, judged(problem, probe=False)[1]
    return raised.model, judge


def _in_float64(rows: MemoryRows) -> MemoryRows:
    """The rounding of float32 arithmetic would drown small differences of the gradient."""
    if rows.dtype != np.float32:
        return rows
    values = rows.values.astype(float)
    return MemoryRows(values, rows.weights, rows.names, rows.n_threads, rows.labels, rows.base)
