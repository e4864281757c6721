"""Detection of the coronary ostia and anatomical labeling of the arteries in cardiac CT."""
