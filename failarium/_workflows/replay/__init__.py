"""Running a case as it is, or serving its tape to the caller's own code."""
