"""Several channels: voxels to occupied cells, cells to a fit, a fit to labels."""
