"""Particle filter vessel tracking and tree construction (Florin, 2007, sections 4.3 and 4.4)."""
