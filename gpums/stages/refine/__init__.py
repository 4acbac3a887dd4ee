"""From voxels to labels by their neighbourhood, in one pass over each tile."""
