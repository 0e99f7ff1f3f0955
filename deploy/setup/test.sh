#!/usr/bin/env bash
# `npm test`, or with an argument, `npm run test:quick` or `npm run test:long`. npm has put ava on PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
bash deploy/setup/prepare.sh "test${1:+:$1}"
status=0

# These need no root, and wait for no network.
quick=('test/'{unit,simulator,golden}'/*.test.ts')

if [[ ${1:-} == quick ]]; then
  npm run -s lint &
  ava "${quick[@]}" || status=1
  wait $! || status=1
  exit $status
fi

if [[ ${1:-} == long ]]; then
  ava --serial test/long/install.test.ts 'test/long/load/*.test.ts' || status=1
  ava 'test/long/*.test.ts' '!test/long/'{install,pod,pod-names}.test.ts || status=1
  # A node needs the cores to itself, and two builds of the image would share its store.
  ava --serial test/long/{pod,pod-names}.test.ts || status=1
  exit $status
fi

# These must see no failover while they fill the cores, or fail on a rate that they measure, so they run one at a time.
alone=(test/load/steadiness.test.ts test/kernel/demo.test.ts)
# These measure low rates, and need a core each.
paired=(test/load/{qos,sharing}.test.ts)

# Meanwhile the linter gets what those tests leave of the cores. It has a session of its own, as the kernel may share
# the cores between sessions before it looks at a niceness.
log=$(mktemp)
setsid nice -n 19 bash -ec '
  [[ ! -w /proc/self/autogroup ]] || echo 19 >/proc/self/autogroup
  npm run -s lint' >"$log" 2>&1 &
linter=$!
trap 'kill -- -$linter 2>/dev/null || true; rm -f "$log"' EXIT

ava --serial "${alone[@]}" || status=1
ava --concurrency 2 "${paired[@]}" || status=1
ava 'test/**/*.test.ts' '!test/long/**' "${alone[@]/#/!}" "${paired[@]/#/!}" || status=1
wait $linter || status=1
cat "$log"
exit $status
