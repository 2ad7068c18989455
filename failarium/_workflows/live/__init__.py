"""Asking the model anew: forking a recording, and finding what is to blame for a failure."""
