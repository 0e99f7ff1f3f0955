#!/bin/sh
# For BusyBox's udhcpc, beside the daemon:  udhcpc -f -O mtu -i net1 -s lease.sh
# The stock script would replace the pod's default route and its resolver, which the cluster network needs.
# shellcheck disable=SC2154 # udhcpc sets the variables.
set -eu

# An address that two gateways share has a lifetime, which ip shows as "dynamic". That one is the daemon's to remove.
flush() {
  ip -4 -o address show dev "$interface" | grep -vw dynamic | while read -r _ _ _ address _; do
    # It may have gone with the first address of its subnet.
    ip address del "$address" dev "$interface" 2>/dev/null || true
  done
}

case $1 in
  deconfig)
    flush
    ip link set dev "$interface" up
    ;;
  bound | renew)
    # Flushing an address that stays would end its connections.
    ip -4 -o address show dev "$interface" | grep -qF " $ip/$mask " || flush
    ip address replace "$ip/$mask" dev "$interface"
    # Many cable modems offer 576 by mistake. An MTU that the device cannot take must not cost the lease.
    [ "${mtu:-0}" -le 576 ] || ip link set dev "$interface" mtu "$mtu" || true
    # slicegate reads the router from this route. Its metric keeps it behind the pod's own.
    index=$(ip -o link show dev "$interface" | cut -d: -f1)
    [ -z "${router:-}" ] || ip route replace default via "${router%% *}" dev "$interface" metric $((1000 + index)) onlink
    ;;
esac
