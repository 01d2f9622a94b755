"""Models in files. docs/saving.md describes the format."""

from emcore.storage.errors import ModelFileError
from emcore.storage.files import load, save

__all__ = ["ModelFileError", "load", "save"]
