"""One module a format, each a `gpums.io.write.Writer`."""
