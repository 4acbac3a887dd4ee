"""The version of gpums."""

__version__ = "0.1.0"
