#!/usr/bin/env bash
# Takes a fresh checkout to the point where an npm script can run:  prepare.sh SCRIPT
# It is a shell script because it runs before any npm package is there.
set -euo pipefail
cd "$(dirname "$0")/../.."
script=$1

if [[ $script != test:quick && $(id -u) != 0 ]]; then
  echo "npm run $script needs root to make network namespaces. Run: sudo env \"PATH=\$PATH\" npm run $script" >&2
  exit 1
fi

if ! node -e 'const [major, minor] = process.versions.node.split(".").map(Number); process.exit(major * 100 + minor >= 2019 ? 0 : 1)'; then
  echo "slicegate needs Node 20.19 or later, and this is $(node --version)." >&2
  exit 1
fi

[[ $script == test:quick ]] || bash deploy/setup/system-packages.sh "$script"

installed=node_modules/.slicegate-lock
if ! cmp -s package-lock.json "$installed"; then
  # The engine needs no npm package, so it compiles meanwhile. If that fails, the build below says why.
  bash deploy/setup/build-channel.sh 2>/dev/null &
  echo "Installing npm packages from package-lock.json."
  npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error
  cp package-lock.json "$installed"
  wait
fi

npm run --silent build
