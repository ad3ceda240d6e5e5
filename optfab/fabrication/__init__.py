"""Reliefs as files that a cleanroom or a print shop can use."""
