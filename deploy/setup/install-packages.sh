#!/usr/bin/env bash
# `apt-get install`, but a new strongSwan's system service is neither started nor enabled:  install-packages.sh PACKAGE...
# That service would listen on UDP 500 and 4500 of this machine. A strongSwan that was installed before is left alone.
set -euo pipefail

if [[ " $* " == *" charon-systemd "* && ! -e /usr/sbin/charon-systemd ]]; then
  # The package does not start a masked unit. This mask lies in /run, so it cannot outlast a reboot.
  mask=/run/systemd/system/strongswan.service
  [[ ! -d ${mask%/*} ]] || ln -sf /dev/null "$mask"
  disable_service() {
    # As `systemctl disable`, which a container may lack. Upgrades of the package do not make the links again.
    rm -f /etc/systemd/system/{multi-user.target.wants/strongswan,strongswan-swanctl}.service "$mask"
    [[ ! -d ${mask%/*} ]] || systemctl daemon-reload
  }
  trap disable_service EXIT
fi

DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-remove "$@"
