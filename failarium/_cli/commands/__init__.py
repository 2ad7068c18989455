"""One module for each command. It is named after it, and holds it as `command`."""
