"""The method that gives a fitted model's standard errors."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from emcore.report.uncertainty.result import StandardErrors


class Uncertain:
    def standard_errors(
        self, X: Any, method: str = "information", **keywords: Any
    ) -> "StandardErrors":
        """Of all parameters, given the data of the fit. See `emcore.standard_errors`."""
        # That module needs the estimators, which need this one.
        from emcore.report.uncertainty.errors import standard_errors

        return standard_errors(self, X, method, **keywords)
