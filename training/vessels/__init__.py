"""Synthetic data and training of the vessel detectors and the edge classifier."""
