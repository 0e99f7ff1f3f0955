// strongswan.conf for our own charon. It includes nothing, so the host's files have no effect on it.
import type { EspPlace } from "../../cnf/ipsec/model.ts";
import type { Mark } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";

/** What charon reads only when it starts. A change restarts it. */
export interface CharonSettings {
  esp: EspPlace;
  /** Of IKE and ESP packets. */
  mark: Mark;
  routing: { table: number; priority: number };
  /** Gets the virtual addresses, with ESP in the kernel. */
  device: DeviceName;
  /** Also logs each packet. */
  isVerbose: boolean;
}

/** Each of these that is installed adds algorithms or a format of keys. strongSwan 6 leaves most to openssl. */
const cryptoPlugins = "random nonce x509 openssl pem pkcs1 pkcs8 pubkey constraints drbg kdf hmac aes xcbc ctr ccm";
/** With `!`, all of a plugin must load. In user space only a half of kernel-netlink does. */
const systemPlugins = "kernel-netlink socket-default! vici!";

export function markText({ value, mask }: Mark): string {
  return `0x${value.toString(16)}/0x${mask.toString(16)}`;
}

export function charonSettingsText(settings: CharonSettings, socketPath: string): string {
  const { esp, mark, routing, device, isVerbose } = settings;
  return `charon-systemd {
  load = ${cryptoPlugins} ${esp === "userspace" ? "kernel-libipsec! " : ""}${systemPlugins}
  # The daemon plans all routes. charon then asks the kernel for its source address, with the mark below.
  install_routes = no
  routing_table = ${routing.table}
  routing_table_prio = ${routing.priority}
  install_virtual_ip_on = ${device}
  # When steering changes that source address, a tunnel moves by MOBIKE.
  prefer_best_path = yes
  make_before_break = yes
  # A request is given up after 24 s.
  retransmit_timeout = 1
  retransmit_base = 1.4
  retransmit_tries = 6
  # Level 1 has no keys. VICI's log events would pile up in charon's memory, one for each stray packet.
  journal {
    default = -1
  }
  filelog {
    stderr {
      default = ${isVerbose ? 1 : -1}
      dmn = 1
      lib = 1
      cfg = 1
      ike = 1
      chd = 1
      ike_name = yes
      flush_line = yes
    }
  }
  plugins {
    vici {
      socket = ${JSON.stringify(`unix://${socketPath}`)}
    }
    socket-default {
      fwmark = ${markText(mark)}
    }
    kernel-netlink {
      fwmark = !${markText(mark)}
      process_rules = yes
    }
    kernel-libipsec {
      allow_peer_ts = yes
    }
  }
}
`;
}
