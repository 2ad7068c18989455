"""Finding secrets and personal data, and putting placeholders in their place."""
