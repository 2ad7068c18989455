#!/usr/bin/env bash
# Serve the small model on loopback, and run the example on it: run.sh FOLDER
# FOLDER gets the model and the packages that convert it. llama-server must be on the PATH.
set -euo pipefail
here=$(dirname "$0")
mkdir -p "$1"
python -m venv "$1/venv"
"$1/venv/bin/pip" install -q gguf huggingface_hub ml_dtypes safetensors
"$1/venv/bin/python" "$here/make_model.py" "$1/model.gguf"

port=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
llama-server -m "$1/model.gguf" --host 127.0.0.1 --port "$port" -c 1024 -t 1 -np 1 --jinja \
    >"$1/server.log" 2>&1 &
trap 'kill $!' EXIT
curl -fs --noproxy 127.0.0.1 --retry 60 --retry-delay 1 --retry-all-errors -o /dev/null \
    "http://127.0.0.1:$port/health"
OPENAI_BASE_URL=http://127.0.0.1:$port/v1 python "$here/find_and_fix.py"
