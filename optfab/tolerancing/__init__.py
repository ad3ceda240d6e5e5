"""Studies of what errors do to a design."""
