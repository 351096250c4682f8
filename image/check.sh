#!/bin/bash
# Builds the image without a Docker engine, and runs it. It needs root, buildah and debootstrap.
# BUILD_FLAGS goes to `buildah build`, such as `--build-arg TORCH_INDEX=...`.
set -euo pipefail
cd "$(dirname "$0")/.."
export BUILDAH_ISOLATION=chroot
base=localhost/torchgate-base image=localhost/torchgate
scratch=$(mktemp -d)
containers=()
trap 'buildah rm "${containers[@]}" > /dev/null; rm -rf "$scratch"' EXIT

if ! buildah inspect --type image "$base" > /dev/null 2>&1; then
  debootstrap --variant=minbase bookworm "$scratch/root"
  # This machine's certificates, in case its packages come through a proxy.
  cp /etc/ssl/certs/ca-certificates.crt "$scratch/root/etc/host-certificates.crt"
  containers+=("$(buildah from scratch)")
  buildah add --quiet "${containers[-1]}" "$scratch/root" /
  buildah config --env PIP_CERT=/etc/host-certificates.crt "${containers[-1]}"
  buildah commit --quiet "${containers[-1]}" "$base"
fi

read -ra flags <<< "${BUILD_FLAGS:-}"
buildah build --layers --build-arg BASE_IMAGE="$base" "${flags[@]}" --tag "$image" .
containers+=("$(buildah from "$image")")

mkdir "$scratch/project"
cp examples/small/{models.py,torchgate.yaml} "$scratch/project"
echo id,machine > "$scratch/project/baseline.csv"
chown -R 4242:4242 "$scratch/project"
inside() {
  buildah run --user "$1" --volume "$scratch/project:/project" "${containers[-1]}" -- "${@:2}"
}

echo "=== Inductor, under a user id that the image doesn't know"
inside 4242:4242 torchgate run

echo "=== The action as root, with an install, hands its files back"
inside 0:0 env INPUT_REPORT-ONLY=true INPUT_ONLY=ranker INPUT_INSTALL=einops torchgate action
inside 0:0 python -c 'import einops, onnxruntime; print("onnxruntime", onnxruntime.__version__)'
test -z "$(find "$scratch/project" -uid 0)"

echo "=== ssh, where a checkout with \`ssh-key\` has told git to find it"
inside 0:0 /usr/bin/ssh -V

echo "=== XLA and ONNX Runtime, from a spec that names no Python"
cat > "$scratch/project/backends.yaml" << 'END'
version: 1
devices: {cpu: {backends: onnxruntime}, xla: {backends: [lazy, openxla]}}
models: {encoder: {factory: "models.py:encoder"}}
END
inside 4242:4242 torchgate run backends.yaml

inside 0:0 du -sh /opt/cpu /opt/xla /opt/torchgate /usr
