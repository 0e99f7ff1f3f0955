#!/usr/bin/env bash
# Packages the chart as an EMCO add-on:  npm run emco -- [VALUES [FOLDER]]
set -euo pipefail
chart=$(cd "$(dirname "$0")/../chart" && pwd)
# npm runs a script in the package's folder, and the arguments are relative to the caller's.
cd "${INIT_CWD:-.}"
values=${1:-} out=${2:-emco}
if [[ -n $values && ! -f $values ]]; then
  echo "$values is not a file. Usage: npm run emco -- [VALUES [FOLDER]]" >&2
  exit 2
fi

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
# EMCO looks for the chart in a folder that has the app's name.
cp -R "$chart" "$stage/slicegate"
if [[ -n $values ]]; then cp -- "$values" "$stage/override_values.yaml"; else echo '{}' >"$stage/override_values.yaml"; fi
printf 'version: v1\ntype:\n  values: override_values.yaml\n' >"$stage/manifest.yaml"

mkdir -p -- "$out"
tar -cz -C "$stage" slicegate >"$out/slicegate.tar.gz"
tar -cz -C "$stage" manifest.yaml override_values.yaml >"$out/slicegate_profile.tar.gz"
echo "Wrote $out/slicegate.tar.gz and $out/slicegate_profile.tar.gz. Call the app slicegate."
