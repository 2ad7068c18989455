"""The operations on cases. Each changes one part of a case, runs it, and judges the run."""
