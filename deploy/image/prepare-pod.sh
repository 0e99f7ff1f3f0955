#!/bin/sh
# The pod's init container:  prepare-pod.sh [SYSCTL=VALUE]...
set -eu

# Until the daemon's guards stand, a slice's packets would follow the default route in clear text.
# The daemon deletes this table then.
nft --file - <<'RULES'
table inet slicegate-starting {
  chain forward { type filter hook forward priority 0; policy drop; }
}
RULES

for setting in "$@"; do
  echo "${setting#*=}" >"/proc/sys/$(echo "${setting%%=*}" | tr ./ /.)"
done
