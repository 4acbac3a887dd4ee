"""Run per-voxel work over arrays of any size and layout.

`Voxels` is a whole image, in memory or lazy. It is made of `Block`s, which are in memory, and a
block reaches a backend as contiguous pieces.
"""
