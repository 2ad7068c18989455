"""Shrinking a case, a file or any value."""
