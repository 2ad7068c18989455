"""A project's own settings, from `failarium.toml` or `pyproject.toml`."""
