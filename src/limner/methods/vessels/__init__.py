"""One click to a vessel tree (Florin's thesis, 4.3 and 4.4)."""
