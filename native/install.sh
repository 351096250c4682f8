#!/bin/bash
# Puts the controller in an environment of its own. The user's Python only lends its interpreter.
set -euo pipefail
here=$(dirname "$0")
python=$(command -v "${INPUT_PYTHON:-python}" || { [ -z "${INPUT_PYTHON:-}" ] && command -v python3; }) || {
  echo "::error::No Python was found. Set one up in an earlier step, or check the input python."
  exit 2
}
controller=$(mktemp -d "$RUNNER_TEMP/torchgate-XXXXXX")

# These would send the packages into the user's environment, or hold them to its versions.
unset PIP_USER PIP_TARGET PIP_PREFIX PIP_CONSTRAINT
"$python" -I -m venv "$controller"
"$controller/bin/python" -I -m pip install --quiet --requirement "$here/requirements.txt"
"$controller/bin/python" -I -m pip install --quiet --no-deps "$here/.."

printf 'controller=%s\npython=%s\n' "$controller" "$python" >> "$GITHUB_OUTPUT"
