"""Checks that a plugin keeps its contract, for the plugin's own tests."""

from failarium.testing._adapters import check_adapter
from failarium.testing._reducers import check_reducer

__all__ = ["check_adapter", "check_reducer"]
