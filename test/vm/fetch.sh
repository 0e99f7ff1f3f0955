#!/usr/bin/env bash
# Unpacks Debian 12's two kernels, a static BusyBox and AppArmor into .tools/vm, unless they are there.
# Installing them would change how this machine boots. Delete the folder to get newer ones.
set -euo pipefail
cd "$(dirname "$0")/../.."
cache=.tools/vm
[[ ! -d $cache ]] || exit 0

packages=linux-image-amd64,linux-image-6.12-amd64,busybox-static,apparmor
echo "Unpacking from Debian 12 into $cache: ${packages//,/ }"
rm -rf "$cache.draft" && mkdir -p .tools
mmdebstrap --quiet --variant=extract --include="$packages" bookworm "$cache.draft"
for folder in "$cache.draft"/lib/modules/*; do depmod --basedir "$cache.draft" "${folder##*/}"; done
mv "$cache.draft" "$cache"
