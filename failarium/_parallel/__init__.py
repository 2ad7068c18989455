"""Running work on threads, on executors and on an event loop."""
