#!/usr/bin/env bash
# Installs the programs that an npm script needs, if they are missing:  system-packages.sh SCRIPT
set -euo pipefail
cd "$(dirname "$0")/../.."
script=$1

# npm puts packages' own commands on PATH, and one of those is also called nft.
system_path=$(tr : '\n' <<<"$PATH:/usr/sbin:/sbin" | grep -v node_modules | paste -sd:)
needs=(g++:g++ make:make python3:python3 openvpn:openvpn nft:nftables ip:iproute2 nsenter:util-linux
  ping:iputils-ping iperf3:iperf3 tcpdump:tcpdump socat:socat curl:curl ethtool:ethtool /usr/include/openssl/evp.h:libssl-dev)
[[ $script == demo ]] || needs+=(conntrack:conntrack openssl:openssl vde_switch:vde-switch wirefilter:vde-wirefilter
  dig:bind9-dnsutils dnsmasq:dnsmasq-base busybox:busybox)
[[ ! $script =~ ^(test|test:long|bench)$ ]] || needs+=(/usr/lib/cni/bridge:containernetworking-plugins iptables:iptables)
[[ ! $script =~ ^(test:long|bench)$ ]] || needs+=(buildah:buildah mmdebstrap:mmdebstrap containerd:containerd runc:runc)
[[ ! $script =~ ^(test|test:long|test:vm|bench)$ ]] || needs+=(wg:wireguard-tools wireguard-go:wireguard-go
  charon-systemd:charon-systemd swanctl:strongswan-swanctl setpriv:util-linux
  /usr/lib/ipsec/plugins/libstrongswan-gcm.so:libstrongswan-standard-plugins
  /usr/lib/ipsec/plugins/libstrongswan-kernel-libipsec.so:libcharon-extra-plugins)
[[ $script != test ]] || needs+=(chromium:chromium)
[[ $script != test* ]] || needs+=(git:git)
[[ ! $script =~ ^(test|test:long|fuzz)$ ]] || needs+=(clang++:clang /usr/share/doc/libclang-rt-dev:libclang-rt-dev)
[[ $script != test:vm ]] || needs+=(qemu-system-x86_64:qemu-system-x86 mmdebstrap:mmdebstrap depmod:kmod xz:xz-utils
  pppd:ppp pppoe-server:pppoe)
missing=()
for need in "${needs[@]}"; do
  [[ ${need%:*} == /* && -e ${need%:*} ]] || PATH=$system_path command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
done
if ((${#missing[@]} > 0)); then
  if ! command -v apt-get >/dev/null; then
    echo "Install these packages, then run this again: ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing system packages with apt-get: ${missing[*]}"
  apt-get update -qq
  bash deploy/setup/install-packages.sh "${missing[@]}" >/dev/null
fi

[[ ! $script =~ ^(test|test:long|bench)$ ]] || bash deploy/setup/cluster-tools.sh
