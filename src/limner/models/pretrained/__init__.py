"""The shipped network weights, and their one inference runner."""
