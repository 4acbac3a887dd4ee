"""The Python interface. The command and the napari plugin only call it."""
