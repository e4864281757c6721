"""Lumen measurement: intensity statistics, cross-sections, radii, stenoses and the distance field."""
