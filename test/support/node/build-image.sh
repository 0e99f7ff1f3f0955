#!/usr/bin/env bash
# Builds the Dockerfile and a pause image into FOLDER, as archives:  build-image.sh FOLDER
# Nothing is pulled. The base is a stand-in with the real one's Debian release and Node version.
set -euo pipefail
out=$1 tools=$PWD/.tools
read -r major suite < <(sed -nE 's/^ARG BASE=node:([0-9]+)-([a-z]+)-slim$/\1 \2/p' Dockerfile)
base=localhost/base:$major-$suite
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$tools/images" --runroot "$out/run" --storage-driver overlay "$@"; }

if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
  draft=$(buildah from scratch)
  root=$(buildah mount "$draft")
  mmdebstrap --quiet --variant=minbase --format=tar "$suite" - | tar -x -C "$root"
  cp -a "$tools/node-$major" "$root/opt/node"
  ln -s /opt/node/bin/{node,npm,npx} "$root/usr/local/bin/"
  # conda-forge keeps libuv's headers apart from Node's.
  [[ -e $root/opt/node/include/node/uv.h ]] || ln -s ../uv.h ../uv "$root/opt/node/include/node/"
  # npm must trust whatever this machine does.
  cp /etc/ssl/certs/ca-certificates.crt "$root/opt/node/ca.crt"
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin --env NODE_EXTRA_CA_CERTS=/opt/node/ca.crt "$draft"
  buildah commit --quiet --rm "$draft" "$base"
fi

# Layers spare the next run its packages, and CI has no next run.
[[ -n ${CI:-} ]] || export BUILDAH_LAYERS=true
buildah bud --pull-never --network host --build-arg "BASE=$base" --tag localhost/slicegate:test .
buildah push --quiet localhost/slicegate:test "docker-archive:$out/slicegate.tar:localhost/slicegate:test"

echo '#include <unistd.h>
int main() { for (;;) pause(); }' | gcc -x c -static -o "$out/pause" -
draft=$(buildah from scratch)
buildah copy --quiet "$draft" "$out/pause" /pause
buildah config --entrypoint '["/pause"]' "$draft"
buildah commit --quiet --rm "$draft" "docker-archive:$out/pause.tar:localhost/pause:test"
