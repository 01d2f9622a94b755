"""Checks for code that users write against emcore's contracts."""

from emcore.testing.model import check_model

__all__ = ["check_model"]
