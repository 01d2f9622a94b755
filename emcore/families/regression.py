"""What the regression families share: responses whose linear predictor is, in component k,

    intercepts[k] + coefficients[k] x = level[k] + coefficients[k] (x - centre)

Steps are solved about the centre, where an offset in a predictor costs no precision.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emcore.checks import check_flag, check_reference, column_names
from emcore.families.compiled import Compiled, hyperparameter, shape_of
from emcore.families.contract import Scales, Values
from emcore.families.reading import ANY, standardized

if TYPE_CHECKING:
    from emcore.table import Table

#: Added to the diagonal of scaled normal equations. It keeps a step finite where predictors are
#: collinear, and since it shortens only the step, it does not move the maximum.
DAMPING = 1e-11


class Regression(Compiled):
    extras: tuple[str, ...] = ("y",)
    start_steps = 2
    predictors: list[Any] = []
    centre: Any = None
    #: How far each predictor typically is from the centre.
    reach: np.ndarray

    def __init__(self, fit_intercept: bool = True, response: str | list[str] | None = None) -> None:
        check_flag("fit_intercept", fit_intercept)
        self.fit_intercept = fit_intercept
        self.response = check_reference("response", response, "y")
        self.models_y = response is None

    @property
    def p(self) -> int:
        return len(self.predictors)

    def read_both(self, table: "Table", *others: Any) -> tuple[Self, np.ndarray, "Table"]:
        """Itself, the predictors and the responses. `others` name columns that are neither."""
        own, responses = table.without(self.response, *others), table.extra("y", self.response)
        if responses is None:
            raise ValueError(
                f"{self!r} needs the responses. Pass them as y, or name their column with "
                "response=, as a Product must. For the expected responses, call impute(X)."
            )
        if responses.labels != self.columns and set(responses.labels) == set(self.columns or ()):
            raise ValueError(f"y has the columns {responses.labels}, and not {self.columns}.")
        X = own.numbers()
        ANY.scan(X, own, self)
        if self.predictors and X.shape[1] != self.p:
            raise ValueError(f"X has {X.shape[1]} predictors, but {self!r} has {self.p}.")
        family = self.seeing(responses, predictors=own.labels)
        return family, X, responses

    def centring(self, scales: Scales) -> Self:
        """At the median, since one far row could put the mean far from all."""
        own = scales.columns(0, self.p, self.predictors)
        if not self.fit_intercept:
            return self.using(centre=np.zeros(self.p), reach=np.sqrt(own.spreads + own.centre**2))
        notes = [
            f"{note}, so its coefficient is not determined."
            for note in own.describe_redundant(True)
        ]
        return self.using(
            centre=np.median(own.sample, axis=0), reach=np.sqrt(own.spreads), notes=notes
        )

    def infer(self, values: Mapping[str, Any]) -> Self:
        shape = shape_of(values, "coefficients")
        predictors = self.predictors or list(range(shape[-1] if len(shape) > 1 else 1))
        d = shape[1] if len(shape) == 3 else 1
        return self.with_columns(d, predictors=predictors)

    def shapes(self, K: int) -> dict[str, tuple[int, ...]]:
        intercepts = {"intercepts": (K, self.d)} if self.fit_intercept else {}
        return intercepts | {"coefficients": (K, self.d, self.p)}

    def check_prior(self, name: str, value: Any, K: int) -> Any:
        if name != "coefficients":
            return super().check_prior(name, value, K)
        return hyperparameter(f"prior[{name!r}]", value, (self.p,), 0)

    def weak_prior(self, scales: Scales, K: int) -> dict[str, Any]:
        return {"coefficients": 0.01 * scales.columns(0, self.p).spreads}

    @property
    def origin(self) -> np.ndarray:
        return np.zeros(self.p) if self.centre is None else self.centre

    def packed(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """(K, d, 1 + p): the level, then the coefficients."""
        slopes = values["coefficients"]
        levels = values.get("intercepts", 0) + slopes @ self.origin
        return np.concatenate([levels[:, :, None], slopes], axis=2)

    def unpacked(self, lines: np.ndarray) -> Values:
        slopes = self.hold("coefficients", np.ascontiguousarray(lines[:, :, 1:]))
        if not self.fit_intercept:
            return {"coefficients": slopes}
        intercepts = self.hold("intercepts", lines[:, :, 0] - slopes @ self.origin)
        return {"intercepts": intercepts, "coefficients": slopes}

    def solve(self, curvature: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Newton's step (K, d, 1 + p) in all that is free. `curvature` may serve all responses."""
        if "intercepts" not in self.held:
            return self._solve(curvature, gradient)
        # Where the intercept is held, the level follows the coefficients.
        follow = np.tile(np.eye(1 + self.p), (len(gradient), 1, 1))
        follow[self.held["intercepts"].mask, 0, 1:] = self.origin
        curvature = follow.swapaxes(1, 2)[:, None] @ curvature @ follow[:, None]
        return self._solve(curvature, gradient @ follow) @ follow.swapaxes(1, 2)

    def _solve(self, curvature: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        free = np.ones((len(gradient), 1, 1 + self.p))
        free[:, :, 0] = self.fit_intercept
        for name, place in ("intercepts", slice(1)), ("coefficients", slice(1, None)):
            if name in self.held:
                free[self.held[name].mask, :, place] = 0
        diagonal = curvature.diagonal(0, -2, -1)
        scale = free * (diagonal > 1e-290) / np.sqrt(np.maximum(diagonal, 1e-290))
        scaled = curvature * scale[..., None] * scale[..., None, :] + DAMPING * np.eye(1 + self.p)
        return scale * np.linalg.solve(scaled, (gradient * scale)[..., None])[..., 0]

    def linear(self, table: "Table", params: Any, labels: Any) -> np.ndarray:
        """The linear predictor of each row, under one component or under each row's own."""
        if not (table.labels or table.drawn.keys() >= set(self.predictors)):
            raise ValueError(f"{self!r} needs the predictors of the rows to draw: pass X.")
        X = table.select(self.predictors).numbers() - self.origin
        lines = self.packed(params)[labels]
        return lines[..., 0] + np.einsum("...jp,...p->...j", lines[..., 1:], X)

    def outcomes(self, table: "Table") -> np.ndarray:
        responses = table.extra("y", self.response)
        assert responses is not None
        return responses.numbers().astype(float, copy=False)

    def inputs(self) -> list[Any]:
        return self.predictors

    def counted(self, table: "Table", Y: np.ndarray) -> np.ndarray:
        X = table.select(self.predictors).numbers()
        return ~np.isnan(Y) & ~np.isnan(X).any(axis=1, keepdims=True)

    def with_keys(self, keys: list[Any]) -> Self:
        predictors = super().with_keys(keys).columns
        return self.using(columns=column_names(self.response), predictors=predictors)

    def features(self, X: Any) -> np.ndarray:
        """What one line through all rows leaves of the responses, and less so the predictors."""
        x, y = standardized(X[:, : self.p]), self.straightened(X[:, self.p : self.p + self.d])
        left = standardized(y - x @ np.linalg.lstsq(x, y, rcond=1e-8)[0])
        return np.hstack([left, x * (0.5 * np.sqrt(self.d / self.p))])

    def straightened(self, Y: np.ndarray) -> np.ndarray:
        return standardized(Y)

    @property
    def least_rows(self) -> int:
        return self.p + 1 + self.fit_intercept
