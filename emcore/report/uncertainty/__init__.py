"""Standard errors and intervals of a fitted model's parameters."""
