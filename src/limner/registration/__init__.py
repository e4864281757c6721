"""Transforms, and fitting them to points and images."""
