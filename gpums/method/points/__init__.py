"""Mean shift on weighted points in any number of dimensions."""
