"""Classes from a histogram of grey levels."""
