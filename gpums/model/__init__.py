"""`Model` and its saved form."""
