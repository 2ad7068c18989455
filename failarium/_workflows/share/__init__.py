"""Choosing what of a case leaves the machine, and in what form."""
