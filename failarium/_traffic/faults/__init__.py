"""Injecting a case's faults into its traffic, and accounting for what followed."""
