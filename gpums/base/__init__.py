"""Errors, array types and atomic writes, which every other folder uses."""
