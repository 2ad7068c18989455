"""Checks that a plugin keeps its contract, for the plugin's own tests."""

from failarium.testing._adapters import check_adapter

__all__ = ["check_adapter"]
