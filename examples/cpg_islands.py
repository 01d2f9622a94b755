"""CpG islands: stretches of DNA in which C is often followed by G, as it seldom is elsewhere.

The signal lies in pairs of letters. So each letter has two states, inside an island and outside,
which emit only that letter, and all that is learnt lies in the transitions.
"""

import numpy as np

from emcore import HMM, families

LETTERS = np.vstack([np.eye(4), np.eye(4)])  # states 0 to 3 are outside, and 4 to 7 inside


def chain(outside: np.ndarray, inside: np.ndarray, enter: float, leave: float) -> np.ndarray:
    """From the law of the next letter in each region, and the chances of changing region."""
    regions = np.array([[1 - enter, enter], [leave, 1 - leave]])
    return np.block([[outside * out, inside * into] for out, into in regions])


# A simulated chromosome, with an island of about 1,000 letters in every 10,000.
usual, rich = np.tile([0.3, 0.2, 0.2, 0.3], (4, 1)), np.tile([0.17, 0.33, 0.33, 0.17], (4, 1))
usual[1] = [0.35, 0.26, 0.04, 0.35]
start = np.full(8, 1 / 8)
source = HMM.from_parameters(families.DNA(), start, chain(usual, rich, 1e-4, 1e-3), probs=LETTERS)
letters, states = source.sample(300_000, random_state=0)
genome, truth = "".join(letters[:, 0]), states >= 4

# The fit knows only that islands are long, and a little richer in C and G.
guess = chain(np.full((4, 4), 0.25), np.tile([0.2, 0.3, 0.3, 0.2], (4, 1)), 1e-3, 1e-3)
fitted = HMM(families.DNA(), 8, init={"transitions": guess}, fixed={"probs": LETTERS}, n_init=1)
fitted.fit(genome)
found = fitted.predict_proba(genome)[:, 4:].sum(axis=1) > 0.5

print(f"G after C: {fitted.transitions_[1, 2]:.3f} outside, {fitted.transitions_[5, 6]:.3f} inside")
print(f"{np.mean(found == truth):.1%} of {len(genome):,} letters are placed rightly")
