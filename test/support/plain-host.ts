import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { afterPass, oneSite } from "./lab.ts";

export const track = { targets: [beacon.ipv4, beacon.ipv6], flapHoldMs: 0 };

/**
 * A site with no annotations, whose daemon is not started. net3 is its LAN, and it has a default route on each WAN.
 * The networks of `node` (eth0) and `app` (net0) have no role.
 */
export async function plainHost(t, shape = {}) {
  const built = await oneSite(t, shape);
  const { site } = built;
  const flags = site.inputFlags.toSpliced(site.inputFlags.indexOf("--annotations"), 2);
  Object.defineProperty(site, "inputFlags", { value: flags });
  await site.pod.ip(
    "route delete default",
    ...site.uplinks.map(({ nextHop }, index) => `route add default via ${nextHop} metric ${index + 1}`),
  );
  const configure = (more = {}) =>
    site.configure({ wans: { net1: { track }, net2: { track } }, lans: ["net3"], ...more });
  configure();
  return { ...built, configure };
}

export async function untilActive(site, wan) {
  await site.until(`${wan} is active`, (status) => activeWan(status) === wan);
  await afterPass(site);
}
