"""Adapters: what the exchanges of each wire protocol mean."""
