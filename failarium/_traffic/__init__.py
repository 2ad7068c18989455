"""What recorded traffic means and how it is answered, with no I/O."""
