"""Fault actions. Each class is installed under its name in snake case."""
