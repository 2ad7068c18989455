"""Building, loading and editing a case, for any workflow."""
