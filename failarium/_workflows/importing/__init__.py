"""Making a case from another tool's trace."""
