import type { DeviceName } from "../native/net/device-name.ts";

/** The devices by what they are for. None is in two of the first four lists. */
export interface Roles {
  wans: DeviceName[];
  lans: DeviceName[];
  attachments: DeviceName[];
  /** They had a role and no input gives them one now, or they only carry a WAN. Nothing is forwarded from them. */
  retired: DeviceName[];
  /** The default route's device, when there is no WAN. It carries tunnels only. */
  implicitUplinks: DeviceName[];
  /** Listed in the pod's annotations, and so wholly ours to filter. */
  annotated: DeviceName[];
  /** Filtered as those are, since the pod still has them. */
  formerlyAnnotated: DeviceName[];
}
