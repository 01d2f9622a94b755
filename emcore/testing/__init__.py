"""Checks for code that users write against emcore's contracts."""

from emcore.testing.family import check_family
from emcore.testing.model import check_model

__all__ = ["check_family", "check_model"]
