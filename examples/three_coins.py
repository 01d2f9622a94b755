"""A hidden coin picks which of two others is tossed, and only that toss is seen.

The tosses tell the overall chance of heads and nothing more. So each start ends at other
parameters, and all of them fit equally well.
"""

from emcore import Mixture, families

tosses = [1, 1, 0, 1, 0, 0, 1, 0, 1, 1]

fits = []
for pick, first, second in (0.5, 0.5, 0.5), (0.4, 0.6, 0.7):
    start = {"weights": [pick, 1 - pick], "probs": [first, second]}
    model = Mixture(families.Bernoulli(), 2, init=start).fit(tosses)
    fits.append(model)
    print(
        f"from {pick, first, second}: picks {model.weights_[0]:.6f}, "
        f"heads {model.probs_[:, 0].round(6)}, log-likelihood {model.log_likelihood_:.6f}"
    )
