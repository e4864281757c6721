"""Follow outlines through a sequence: `track`, and `train motion`."""
