"""Student's t, with a full scale matrix and fitted degrees of freedom."""

import numpy as np
from scipy.special import digamma, gammaln

from emcore.reference.gaussian import whiten
from emcore.reference.loop import Family, Values
from emcore.reference.roots import bisect


class StudentT(Family):
    """Each row is normal, with its precision multiplied by a hidden u ~ Gamma(dof/2, dof/2)."""

    def __init__(self, X: np.ndarray) -> None:
        self.columns = np.ascontiguousarray(X.T)

    def log_density(self, params: Values) -> np.ndarray:
        d, dofs = len(self.columns), params["dofs"][:, None]
        pairs = zip(params["means"], params["scales"], strict=True)
        distances, log_dets = zip(
            *(whiten(self.columns - mean[:, None], scale) for mean, scale in pairs), strict=True
        )
        self.u = (dofs + d) / (dofs + np.array(distances))
        self.log_u = np.log(self.u)
        half = (dofs + d) / 2
        levels = (
            gammaln(half) - gammaln(dofs / 2) + dofs / 2 * np.log(dofs / 2) - half * np.log(half)
        )
        return half * self.log_u + (levels - np.array(log_dets)[:, None] / 2)

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        counts, pulls = resp.sum(axis=1), resp * self.u
        totals = pulls.sum(axis=1)
        means = pulls @ self.columns.T / totals[:, None]
        scales = np.empty_like(params["scales"])
        for k, mean in enumerate(means):
            offsets = self.columns - mean[:, None]
            scales[k] = (offsets * pulls[k]) @ offsets.T / counts[k]
        # The mean of E[log u] - E[u], where E[log u] = log E[u] + ψ(half) - log(half).
        half = (params["dofs"] + len(self.columns)) / 2
        gap = (np.einsum("kn,kn->k", resp, self.log_u) - totals) / counts
        gap += digamma(half) - np.log(half)
        dofs = bisect(lambda dof: np.log(dof / 2) - digamma(dof / 2) + 1 + gap, 0.2, 1000)
        return {"means": means, "scales": scales, "dofs": dofs}
