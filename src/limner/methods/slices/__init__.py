"""Whole organs from a few drawn slices, or from none: sparse information models."""
