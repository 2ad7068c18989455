"""The first-party importers."""
