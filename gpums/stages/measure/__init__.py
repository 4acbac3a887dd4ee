"""Connected objects and their measurements, block by block."""
