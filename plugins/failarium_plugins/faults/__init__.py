"""The first-party fault actions."""
