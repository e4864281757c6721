"""The pose of a vessel tree in X-ray views: `register`."""
