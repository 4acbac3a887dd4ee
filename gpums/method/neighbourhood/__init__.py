"""Shading and noise, from voxels that lie close together."""
