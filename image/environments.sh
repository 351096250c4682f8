#!/bin/sh
# Fills the image's two environments for workers. The Dockerfile's build arguments are its variables.
set -eu

if [ "$(uname -m)" != x86_64 ]; then
  echo "The image is for x86-64 only, as torch_xla is. Use the native action, or pip." >&2
  exit 1
fi

install() {
  pip="/opt/$1/bin/pip"
  shift
  "$pip" install --no-cache-dir --constraint /opt/image/constraints.txt \
    ${PACKAGE_INDEX:+--index-url "$PACKAGE_INDEX"} "$@"
}

with_torch() {
  name=$1 torch="torch==$2" index=$3
  shift 3
  python3 -m venv "/opt/$name"
  # From its own index alone, so that a CUDA build can't take its place.
  install "$name" --no-deps --index-url "$index" "$torch"
  install "$name" "$torch" numpy "$@"
  # What a user installs later then finds the CPU builds of torch and its siblings.
  printf '[install]\nextra-index-url = %s\n' "$index" > "/opt/$name/pip.conf"
}

with_torch cpu 2.13.0 "$TORCH_INDEX" onnx onnxruntime onnxscript
with_torch xla 2.9.0 "$XLA_TORCH_INDEX" torch_xla

# torch_xla works with that one torch, so a user's requirements must not replace it.
echo torch==2.9.0 > /opt/xla/constraints.txt
echo 'constraint = /opt/xla/constraints.txt' >> /opt/xla/pip.conf
