"""The napari plugin. napari finds it through napari.yaml, and imports it when it is used."""
