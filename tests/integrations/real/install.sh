#!/bin/sh
# Installs Codex CLI, Aider and Strands beside this file, for the slow tests. It runs none.
# Aider needs Python 3.10 to 3.12: name one in PYTHON if `python3` is newer.
set -eu
cd "$(dirname "$0")"
npm install --prefix . --no-save --no-package-lock --ignore-scripts --no-audit --no-fund \
    @openai/codex@0.177.3
"${PYTHON:-python3}" -m venv .venv
.venv/bin/pip install -q aider-chat==0.86.2
# Strands needs an older `mcp` than the tests do, so it gets an environment of its own.
"${PYTHON:-python3}" -m venv strands/.venv
strands/.venv/bin/pip install -q strands-agents==1.70.0 fastapi uvicorn -e ../../..
