#!/usr/bin/env bash
# `npm test`: the linter and every suite, packed onto two cores. npm has put ava on PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
bash deploy/setup/prepare.sh test

# These measure rates, or must see no failover, so they run one at a time.
timed=('test/**/load/*' test/kernel/demo.test.ts test/cluster/install.test.ts)
# These only compute, and wait for nothing, so they can do with what the timed ones leave of the cores.
computing=(test/unit/{cli,limits,parsers,paths,quality,sites,slices}.test.ts test/builtin/packets.test.ts)

log=$(mktemp)
# A session of its own, as the kernel may share the cores between sessions before it looks at a niceness.
setsid nice -n 19 bash -ec '
  [[ ! -w /proc/self/autogroup ]] || echo 19 >/proc/self/autogroup
  npm run -s lint
  ava --timeout 20m "$@"' computing "${computing[@]}" >"$log" 2>&1 &
background=$!
trap 'kill -- -$background 2>/dev/null || true; rm "$log"' EXIT

status=0
ava --serial "${timed[@]}" || status=1
wait $background || status=1
cat "$log"
ava 'test/**/*.test.ts' "${timed[@]/#/!}" "${computing[@]/#/!}" || status=1
exit $status
