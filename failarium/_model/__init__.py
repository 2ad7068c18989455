"""The values that everything else is about. All are immutable and pickle."""
