"""Findings on a finished tree: stenoses, dilations, segments, and where they cannot be assessed."""
