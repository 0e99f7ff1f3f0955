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
  ava 'test/long/*.test.ts' '!test/long/'{install,pod,pod-names,pod-pair}.test.ts || status=1
  # A node needs the cores to itself, and two builds of the image would share its store.
  ava --serial test/long/{pod,pod-names,pod-pair}.test.ts || status=1
  exit $status
fi

# No test from here on uses the machine's network, and Node would read these certificates at each of its starts.
unset NODE_EXTRA_CA_CERTS

# These must see no failover while they fill the cores, or fail on a rate that they measure, so they run one at a time.
alone=(test/load/steadiness.test.ts test/kernel/demo.test.ts)
# These measure low rates, and need a core each.
paired=(test/load/{qos,sharing}.test.ts)

# These only compute, and have no deadline in real time, so they can wait for a core.
untimed=('test/'{simulator,golden}'/*.test.ts' test/builtin/{control-fuzzer,packets}.test.ts
  test/unit/{annotations,classes,cli,comparison,fleet,fleet-layout,incremental,ineffective,keys,limits,marks}.test.ts
  test/unit/{packet-cost,paths,removal,sites,slices,steering,topology,uci}.test.ts
  test/unit/service-{catalog,hub-objects,inputs,leases,records,state}.test.ts)

# The linter, and then the untimed tests, get what the other tests leave of the cores. They have a session of their own,
# as the kernel may share the cores between sessions before it looks at a niceness.
log=$(mktemp)
setsid nice -n 19 bash -c '
  [[ ! -w /proc/self/autogroup ]] || echo 19 >/proc/self/autogroup
  npm run -s lint
  linted=$?
  ava --concurrency 1 --timeout 20m "$@" && exit $linted' bash "${untimed[@]}" >"$log" 2>&1 &
background=$!
trap 'kill -- -$background 2>/dev/null || true; rm -f "$log"' EXIT

ava --serial "${alone[@]}" || status=1
ava --concurrency 2 "${paired[@]}" || status=1
ava 'test/**/*.test.ts' '!test/long/**' "${alone[@]/#/!}" "${paired[@]/#/!}" "${untimed[@]/#/!}" || status=1
wait $background || status=1
cat "$log"
exit $status
