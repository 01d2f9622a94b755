"""Families side by side."""

import numpy as np

from emcore.reference.loop import Family, Values


class Product(Family):
    """Each part holds its own columns, and its name and "_" prefix those of its parameters."""

    def __init__(self, **parts: Family) -> None:
        self.parts = {f"{name}_": part for name, part in parts.items()}
        self.base = sum(part.base for part in parts.values())

    def log_density(self, params: Values) -> np.ndarray:
        total, *rest = (part.log_density(own(params, name)) for name, part in self.parts.items())
        for logs in rest:
            total += logs
        return total

    def maximize(self, resp: np.ndarray, params: Values) -> Values:
        return {
            prefix + name: value
            for prefix, part in self.parts.items()
            for name, value in part.maximize(resp, own(params, prefix)).items()
        }


def own(params: Values, prefix: str) -> Values:
    return {name.removeprefix(prefix): v for name, v in params.items() if name.startswith(prefix)}
