"""One module a format. Its `open_image(path, request)` reads headers only.

The Image that it returns holds a Source as its data, and "?" for each axis that the file
does not name.
"""
