"""Repeat, compare, bisect and verify-fix: many trials of a case, and what they show."""
