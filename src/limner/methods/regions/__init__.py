"""Regions by graph cuts and Markov random fields (Delingette's lecture, 4.1)."""
