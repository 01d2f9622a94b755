"""hmmlearn's methods for a model that has parameters."""

from math import log
from numbers import Integral
from typing import Any

import numpy as np

from emcore.checks import as_laws, check_setting
from emcore.hmm.engine import Predictor
from emcore.hmm.parameters import Parameters
from emcore.models.hmm.dynamics import long_run
from emcore.report.view import View


class Prediction(Parameters):
    """In each method, `X` and `lengths` are as in `fit`."""

    algorithm: str
    implementation: str
    random_state: Any
    n_threads: int | None
    #: Of the columns of a fitted frame, for reports. As in hmmlearn, new rows go by position.
    _labels: list[Any] | None = None

    def score(self, X: Any, lengths: Any = None) -> float:
        """The total log-likelihood."""
        model, X = self._ready(X)
        return model.score(X, lengths)

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, np.ndarray]:
        """`score` and `predict_proba`."""
        model, X = self._ready(X)
        return model.score_and_smooth(X, lengths)

    def decode(
        self, X: Any, lengths: Any = None, algorithm: str | None = None
    ) -> tuple[float, np.ndarray]:
        """A path of states, after the logarithm of its joint probability with the data.

        "viterbi" gives the likeliest path, and "map" each row's likeliest state. The default is
        the model's `algorithm`.
        """
        model, X = self._ready(X)
        return model.decode(X, lengths, algorithm or self.algorithm)

    def predict(self, X: Any, lengths: Any = None) -> np.ndarray:
        """The path that `decode` gives."""
        if self.algorithm == "map":
            return self.predict_proba(X, lengths).argmax(axis=1)
        return self.decode(X, lengths)[1]

    def predict_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        """The probability of each state at each row, given its whole sequence."""
        return self.score_samples(X, lengths)[1]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """One random sequence and its states, of which the first is `currstate` if given."""
        check_setting("n_samples", n_samples, Integral, 1)
        model, K = self._predictor(), self._states()
        if currstate is not None:
            if not (isinstance(currstate, Integral) and 0 <= currstate < K):
                raise ValueError(f"currstate must be from 0 to {K - 1}, but is {currstate!r}.")
            vars(model)["start_probs_"] = (np.arange(K) == currstate).astype(float)
        seed = self.random_state if random_state is None else random_state
        return model.sample(n_samples, random_state=seed, **self._for_sample())

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Akaike's information criterion. Starts and moves that are 0 are not counted."""
        model, X = self._ready(X)
        return -2 * model.score(X, lengths) + 2 * model.n_parameters_

    def bic(self, X: Any, lengths: Any = None) -> float:
        """The Bayesian information criterion. Starts and moves that are 0 are not counted."""
        model, X = self._ready(X)
        return -2 * model.score(X, lengths) + model.n_parameters_ * log(np.shape(X)[0])

    def get_stationary_distribution(self) -> np.ndarray:
        """The share of an endless sequence that each state is expected to hold.

        It depends on `startprob_` only where some states cannot reach others.
        """
        self._require("t")
        K, start = self._states(), self._stored("s")
        start = np.full(K, 1 / K) if start is None else as_laws("startprob_", start, (K,))
        return long_run(np.vstack([start, as_laws("transmat_", self._stored("t"), (K, K))]))

    def _for_sample(self) -> dict[str, Any]:
        return {}

    def _check_choices(self) -> None:
        check_setting("algorithm", self.algorithm, also=("viterbi", "map"))
        check_setting("implementation", self.implementation, also=("log", "scaling"))

    def _view(self) -> View:
        view = self._predictor()._view()
        if self._labels is None or len(self._labels) != view.family.d:
            return view
        return view._replace(family=view.family.renamed(dict(enumerate(self._labels))))

    def _count_parameters(self) -> int:
        return self._predictor().n_parameters_

    def _attribute_names(self) -> dict[str, str]:
        return {slot.name: slot.attribute for slot in self._slots.values()}

    def _predictor(self) -> Predictor:
        self._check_choices()
        return Predictor.of(*self._check(), self.n_threads)

    def _ready(self, X: Any) -> tuple[Predictor, Any]:
        return self._predictor(), as_rows(X)


def as_rows(X: Any) -> Any:
    """To `emcore.HMM` a list may hold sequences, but here it always holds rows."""
    if not isinstance(X, list | tuple):
        return X
    try:
        return np.ma.array(X) if X and np.ma.isMaskedArray(X[0]) else np.asarray(X)
    except ValueError:
        raise ValueError(
            "The items of X differ in length. For several sequences, pass np.concatenate(X) and "
            "their lengths."
        ) from None
