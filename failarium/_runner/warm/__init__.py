"""Warm runs: a Python program's packages are imported once, and each run is a fork.

Most of a short run goes on importing SDKs. So each job keeps a launcher: the case's own command,
held up at the start of its interpreter by a `sitecustomize` module. For each run that process
forks. The child returns from `sitecustomize`, and Python goes on to run the command as it always
does. That is why tracebacks, exit codes, `-m` and `atexit` need no code here.

1. A launcher's first run has nothing preloaded, so it is a cold one. It notes what it imports.
2. The launcher imports those modules itself, except the workspace's.
3. The same case is run again, now warm. Unless it ends as before, every later run is cold.

A launcher keeps its folders' paths and its proxy's address, since packages remember them. What is
in the folders, and the session behind the address, are new for each run.

`runs` decides which runs are warm, `launcher` talks to the process, and `inside` is its code.
"""
