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
  ava 'test/long/builtin-*.test.ts' || status=1
  exit $status
fi

# These must see no failover while they fill the cores, or fail on a rate that they measure, so they run one at a time.
alone=(test/load/steadiness.test.ts test/kernel/demo.test.ts)
# These measure low rates, and need a core each.
paired=(test/load/{qos,sharing}.test.ts)

# Meanwhile the linter and the image's build, which only compute, get what those tests leave of the cores.
scratch=$(mktemp -d)
export TEST_IMAGES=$scratch/images
# A session of its own, as the kernel may share the cores between sessions before it looks at a niceness.
# If the image cannot be built here, the pod test builds it again and says why, or skips.
setsid nice -n 19 bash -ec '
  [[ ! -w /proc/self/autogroup ]] || echo 19 >/proc/self/autogroup
  draft=$TEST_IMAGES.draft
  { mkdir "$draft" && unshare --mount bash test/support/node/build-image.sh "$draft" && mv "$draft" "$TEST_IMAGES"; } &>/dev/null &
  trap wait EXIT
  npm run -s lint' >"$scratch/log" 2>&1 &
background=$!
trap 'kill -- -$background 2>/dev/null || true; rm -rf "$scratch"' EXIT

ava --serial "${alone[@]}" || status=1
ava --concurrency 2 "${paired[@]}" || status=1
wait $background || status=1
cat "$scratch/log"
ava 'test/**/*.test.ts' '!test/long/**' "${alone[@]/#/!}" "${paired[@]/#/!}" || status=1
exit $status
