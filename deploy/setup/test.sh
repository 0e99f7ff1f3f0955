#!/usr/bin/env bash
# `npm test`, packed onto two cores, or with the argument `builtin`, `npm run test:builtin`. npm has put ava on PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
bash deploy/setup/prepare.sh test

# These repeat a suite on the built-in engine. With them, `npm test` would take over 25 minutes.
repeated=(test/builtin/kernel/{clock,interference,keys,paths,restarts,state-directory,stock-failover}.test.ts)
repeated_rates=(test/builtin/load/*.test.ts)
if [[ ${1:-} == builtin ]]; then
  ava --serial "${repeated_rates[@]}"
  exec ava "${repeated[@]}"
fi

# These must see no failover while they fill the cores, or fail on a rate that they measure, so they run one at a time.
alone=(test/load/steadiness.test.ts test/kernel/demo.test.ts test/cluster/install.test.ts)
# These measure low rates, and need a core each.
paired=(test/load/{qos,sharing}.test.ts)
# These only compute, and wait for nothing, so they can do with what the others leave of the cores.
computing=(test/unit/{cli,limits,parsers,paths,quality,sites,slices}.test.ts test/builtin/packets.test.ts)

scratch=$(mktemp -d)
export TEST_IMAGES=$scratch/images
# A session of its own, as the kernel may share the cores between sessions before it looks at a niceness.
# If the image cannot be built here, the pod test builds it again and says why, or skips.
setsid nice -n 19 bash -ec '
  [[ ! -w /proc/self/autogroup ]] || echo 19 >/proc/self/autogroup
  draft=$TEST_IMAGES.draft
  { mkdir "$draft" && unshare --mount bash test/support/node/build-image.sh "$draft" && mv "$draft" "$TEST_IMAGES"; } &>/dev/null &
  trap wait EXIT
  npm run -s lint
  ava --timeout 20m "$@"' computing "${computing[@]}" >"$scratch/log" 2>&1 &
background=$!
trap 'kill -- -$background 2>/dev/null || true; rm -rf "$scratch"' EXIT

status=0
ava --serial "${alone[@]}" || status=1
ava --concurrency 2 "${paired[@]}" || status=1
wait $background || status=1
cat "$scratch/log"
ava 'test/**/*.test.ts' "${alone[@]/#/!}" "${paired[@]/#/!}" "${computing[@]/#/!}" \
  "${repeated[@]/#/!}" "${repeated_rates[@]/#/!}" || status=1
exit $status
