"""A napari window to click and draw in. Its widgets only call the public functions."""
