"""Primitives that launch the CUDA kernels through CuPy."""

from gpums.backend.cuda.channels import Channels
from gpums.backend.cuda.levels import Levels
from gpums.backend.cuda.neighbourhood import Neighbourhood
from gpums.backend.cuda.objects import Objects
from gpums.backend.cuda.pairs import Pairs
from gpums.backend.cuda.refine import Refine


class Cuda(Levels, Pairs, Channels, Neighbourhood, Objects, Refine):
    """The GPU backend."""
