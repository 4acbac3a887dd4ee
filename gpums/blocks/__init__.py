"""The two ways to read an image: block by block (`runner`), or as a bounded sample (`sample`).

Both take NumPy, CuPy and Dask arrays and memory maps, of any size and memory order.
"""
