#!/usr/bin/env bash
# Compiles the addon unless it is newer than its sources. Run it through npm, which puts node-gyp on PATH.
set -euo pipefail
cd "$(dirname "$0")/../../native"

addon=build/Release/slicegate.node
if [[ -f $addon && -z $(find binding.gyp addon -newer "$addon" \( -name '*.gyp' -o -name '*.cc' -o -name '*.h' \)) ]]; then
  exit 0
fi

# Most Node installations carry their headers; using them spares node-gyp a download.
prefix=$(dirname "$(dirname "$(node -p process.execPath)")")
headers=()
[[ -f $prefix/include/node/node_api.h && -f $prefix/include/node/uv.h ]] && headers=(--nodedir="$prefix")

echo "Compiling the addon."
# Not `node-gyp rebuild`, which would also remove the built-in engine.
rm -rf build/Release
if ! output=$(node-gyp configure build --jobs max "${headers[@]}" 2>&1); then
  echo "$output" >&2
  echo "The addon did not compile. It needs g++, make and python3." >&2
  exit 1
fi
