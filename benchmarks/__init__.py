"""Accuracy, speed and memory beside the peers. Run ``python -m benchmarks --help``."""
