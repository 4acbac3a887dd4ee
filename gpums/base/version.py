"""The version of gpums."""

__version__ = "0.2.0"
