"""Reading images from files and writing labels to them."""
