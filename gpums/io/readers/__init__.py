"""One module a format, each a `formats.Reader`, and what they share."""
