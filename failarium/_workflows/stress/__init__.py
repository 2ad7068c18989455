"""Running a recording under the faults of a plan, and reporting what broke."""
