"""Isolating a run with bubblewrap."""
