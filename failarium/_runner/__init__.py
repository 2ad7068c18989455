"""Running a case: a fresh workspace, one process tree, and the outcome."""
