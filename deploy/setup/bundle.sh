#!/usr/bin/env bash
# npm's `prepare`. For a global install from git, npm runs it in a clone without having installed the tools.
set -euo pipefail
cd "$(dirname "$0")/../.."
[[ -x node_modules/.bin/tsx ]] ||
  npm ci --global=false --prefix . --install-links=false --include=dev --ignore-scripts --no-audit --no-fund
node_modules/.bin/tsx deploy/setup/bundle.ts
