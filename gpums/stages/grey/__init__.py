"""One channel: voxels to a histogram, a histogram to a fit, a fit to labels."""
