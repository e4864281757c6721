"""Contours by level sets and snakes (Delingette's lecture, 4.3 and 4.4)."""
