"""float16 voxels as their bit patterns, which need no conversion and are as fast as uint16."""

from dataclasses import replace

import numpy as np

from gpums.blocks.voxels import Voxels


def is_float16(voxels: Voxels) -> bool:
    return voxels.image.dtype.type is np.float16


def bit_patterns(voxels: Voxels) -> Voxels:
    """The voxels as uint16. The caller leaves out `ignore`, since 0 has two patterns."""
    unsigned = np.dtype(np.uint16).newbyteorder(voxels.image.dtype.byteorder)
    return replace(voxels, image=voxels.image.view(unsigned), ignore=None)
