"""How close a result is to the truth."""
