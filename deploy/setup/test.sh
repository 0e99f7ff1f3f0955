#!/usr/bin/env bash
# `npm test`, or with an argument, `npm run test:quick` or `npm run test:long`. npm has put ava on PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
bash deploy/setup/prepare.sh "test${1:+:$1}"
status=0

# A run has several parts and thousands of lines, so what has failed is printed again at its end.
logs=$(mktemp -d)
finish() {
  [[ -z ${background:-} ]] || kill -- "-$background" 2>/dev/null || true
  [[ ! -s $logs/details ]] || { printf '\nWhat failed:\n\n' && cat "$logs/details" "$logs/titles"; }
  rm -rf "$logs"
}
trap finish EXIT

# Runs one part, and keeps its last lines and the titles of its failed tests if it fails.
part() {
  "$@" 2>&1 | tee "$logs/part" && return
  status=1
  grep -av '✔' "$logs/part" | tail -n 80 >>"$logs/details" || true
  { echo "In the part: ${*:1:4}" && grep -a '✘' "$logs/part"; } >>"$logs/titles" || true
}

# Waits for the part that runs in the background, and then treats it as any other.
join_background() {
  local ended=0
  wait "$background" || ended=$?
  background_part() { cat "$logs/background" && return $ended; }
  part background_part
}

# These need no root, and wait for no network.
quick=('test/'{unit,simulator,golden}'/*.test.ts')

if [[ ${1:-} == quick ]]; then
  setsid npm run -s lint >"$logs/background" 2>&1 &
  background=$!
  part ava "${quick[@]}"
  join_background
  exit $status
fi

if [[ ${1:-} == long ]]; then
  part ava --serial test/long/install.test.ts 'test/long/load/*.test.ts'
  part ava 'test/long/*.test.ts' '!test/long/'{install,pod,pod-names,pod-pair}.test.ts
  # A node needs the cores to itself, and two builds of the image would share its store.
  part ava --serial test/long/{pod,pod-names,pod-pair}.test.ts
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
setsid nice -n 19 bash -c '
  [[ ! -w /proc/self/autogroup ]] || echo 19 >/proc/self/autogroup
  npm run -s lint
  linted=$?
  ava --concurrency 1 --timeout 20m "$@" && exit $linted' bash "${untimed[@]}" >"$logs/background" 2>&1 &
background=$!

part ava --serial "${alone[@]}"
part ava --concurrency 2 "${paired[@]}"
part ava 'test/**/*.test.ts' '!test/long/**' "${alone[@]/#/!}" "${paired[@]/#/!}" "${untimed[@]/#/!}"
join_background
exit $status
