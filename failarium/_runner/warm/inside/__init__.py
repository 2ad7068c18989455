"""What runs in a launcher. It is copied out, and imported by the program's own Python.

So it imports only the standard library, and keeps to what Python 3.8 can read. It may run in a
sandbox, where the program could take it over. Nothing that it says is trusted with more than the
outcome of a run.
"""
