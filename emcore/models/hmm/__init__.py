"""Hidden Markov models: the E-step and M-step, and the search for the best optimum."""
