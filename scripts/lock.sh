#!/usr/bin/env bash
# Rewrite requirements.lock from a fresh install. To move torch, edit its line there first.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=$(mktemp -d)
trap 'rm -rf "$venv"' EXIT
"${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/pip" install --quiet "$(grep '^torch==' requirements.lock)" '.[server,dev]'
{
  echo "# Written by \`make lock\`, and given to pip as constraints."
  # Which build of torch is installed, and so which CUDA packages, depends on the machine.
  "$venv/bin/pip" freeze --exclude tensorops | grep -Ev '^(nvidia-|cuda-|triton==)' | sed 's/+.*//'
} >requirements.lock
