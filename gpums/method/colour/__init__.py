"""Classes from a sample of colours."""
