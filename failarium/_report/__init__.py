"""Results as files and pages for people and for CI. It reads results, and runs nothing."""
