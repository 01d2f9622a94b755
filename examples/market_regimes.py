"""Calm and stormy markets, from simulated daily returns.

Smoothing uses the future, so it flatters any rule that is tested with it. The filter gives what
could have been known on the day.
"""

import numpy as np

from emcore import HMM, families

rng = np.random.default_rng(0)
stormy = np.repeat(np.arange(60) % 2, rng.geometric(np.tile([1 / 120, 1 / 40], 30))) == 1
returns = np.where(stormy, -0.1, 0.05) + np.where(stormy, 1.8, 0.6) * rng.standard_t(6, len(stormy))
split = len(returns) - 500

model = HMM(families.StudentT(), 2, random_state=0).fit(returns[:split])
storm = model.scales_.argmax()
print(f"A storm lasts {1 / (1 - model.transitions_[storm, storm]):.0f} days on average, ", end="")
print(f"and storms fill {model.stationary_distribution()[storm]:.0%} of all days")

state, alarm = model.filter(returns[:split]), np.empty(500)
for day in range(500):
    state = model.filter(returns[split + day : split + day + 1], after=state)
    alarm[day] = state.probabilities[-1, storm]
at_once = model.filter(returns).probabilities[split:, storm]

ahead = model.forecast(n_steps=20, after=state)
print(f"Chance of a storm: {alarm[-1]:.0%} today, and {ahead.states[-1, storm]:.0%} in 20 days")
print(f"The sd of the return is {ahead.variance[0, 0] ** 0.5:.2f}% tomorrow")
