name: gpums
display_name: gpums
categories: [Segmentation, Measurement]
contributions:
  commands:
    - id: gpums.panel
      title: Split an image into classes
      python_name: gpums.napari.panel:Panel
    - id: gpums.reader
      title: Open an image with its voxel size
      python_name: gpums.napari.reader:reader_for
  widgets:
    - command: gpums.panel
      display_name: Segment
  readers:
    - command: gpums.reader
      accepts_directories: true
      filename_patterns:
        ["*.tif", "*.tiff", "*.zarr", "*.nii", "*.nii.gz", "*.dcm", "*.mrc", "*.h5", "*.hdf5"]
