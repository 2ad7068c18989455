"""Making a case from a run: of a command, or of a block in this process."""
