"""Tools that run in the program: the decorator, and what it stores of a call."""
