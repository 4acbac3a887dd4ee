"""One module for each format that labels can be written in."""
