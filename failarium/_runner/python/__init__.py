"""What is particular to a Python program: finding out what it uses, and building that again.

`sitecustomize`, `describe` and `host_finder` run in the program's own Python. They import only the
standard library, and keep to what Python 3.8 can read.
"""
