"""The steps over voxels. Each has a fit, an apply and a saved form."""
