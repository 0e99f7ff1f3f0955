import type { EspPlace } from "../../cnf/ipsec/model.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { canMakeXfrmDevice } from "../../native/netlink/xfrm-devices.ts";
import { hasKernelEsp } from "../../native/netlink/xfrm.ts";
import type { Inputs } from "../sources/inputs.ts";

/** Where this host can encrypt IPsec's packets. Asking loads kernel modules, so a site with no tunnel does not ask. */
export function findEspPlace({ resources }: Inputs, socket: NetlinkSocket): EspPlace | undefined {
  if (!resources.some(({ kind }) => kind === "IpsecSite" || kind === "IpsecHost")) return undefined;
  return hasKernelEsp() && canMakeXfrmDevice(socket) ? "kernel" : "userspace";
}
