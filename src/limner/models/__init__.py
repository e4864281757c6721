"""What is learned from an image."""
