#!/usr/bin/env bash
# Compiles the built-in engine's data channel unless it is newer than its sources. slicegate works without it, so this never fails.
cd "$(dirname "$0")/../../native" || exit 0

program=build/slicegate-channel
[[ -f $program && -z $(find channel -newer "$program" \( -name '*.cc' -o -name '*.h' \)) ]] && exit 0

echo "Compiling the built-in engine."
rm -f "$program"
mkdir -p build
flags=(-std=c++20 -O3 -flto -Wall -Wextra -Wconversion -fstack-protector-strong -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2
  -D_GLIBCXX_ASSERTIONS -fPIE -pie "-Wl,-z,relro,-z,now")
if ! output=$("${CXX:-g++}" "${flags[@]}" channel/*.cc -lcrypto -o "$program" 2>&1); then
  echo "$output" | head -n 5 >&2
  echo "The built-in engine did not compile, so tunnels will run on stock OpenVPN. It needs x86-64 or arm64, g++ 10 or later and libssl-dev." >&2
fi
