"""Stress: a recording under faults, what it is run on, how it is judged, and its wiring."""
