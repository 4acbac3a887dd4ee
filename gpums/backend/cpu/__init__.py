"""Primitives in NumPy, and in Numba where the input is large enough to repay its start-up."""

from gpums.backend.cpu.channels import Channels
from gpums.backend.cpu.levels import Levels
from gpums.backend.cpu.neighbourhood import Neighbourhood
from gpums.backend.cpu.objects import Objects
from gpums.backend.cpu.pairs import Pairs
from gpums.backend.cpu.refine import Refine


class Cpu(Levels, Pairs, Channels, Neighbourhood, Objects, Refine):
    """The CPU backend."""
