// What lies between the two sites. Each has one WAN with no stated rate, and no link carries a frame beyond its MTU.
import { beacon } from "../../../deploy/lab/internet.ts";
import { buildTwoSites } from "../../../deploy/lab/topology.ts";
import { sendOnlyFrames } from "../../support/builtin.ts";
import { appInFirstBlock } from "../../support/upstream-site.ts";

/** The WANs are the ends of one veth, so that no router between them takes processor time. */
async function wiredSites(lab) {
  const { alpha, bravo } = await buildTwoSites(lab, [], { wans: 1 });
  const end = ({ pod, uplinks: [{ address }] }) => ({ host: pod, device: "net1", addresses: [`${address}/29`] });
  await Promise.all([alpha, bravo].map(({ pod }) => pod.ip("link delete net1")));
  await lab.link(end(alpha), end(bravo));
  for (const [site, peer] of [
    [alpha, bravo],
    [bravo, alpha],
  ]) {
    const [{ address: mac }] = JSON.parse(await peer.pod.run("ip", "-json", "link", "show", "net1"));
    await site.pod.ip(`neighbour add ${site.wan("net1").nextHop} lladdr ${mac} dev net1`);
    await sendOnlyFrames(site.pod, "net1");
    site.configure({ wans: { net1: { track: { targets: [peer.wan("net1").address] } } } });
  }
  await appInFirstBlock(bravo);
  return { alpha, bravo };
}

async function routedSites(lab, pairFlags = []) {
  const { internet: router, alpha, bravo } = await buildTwoSites(lab, pairFlags, { wans: 1 });
  for (const site of [alpha, bravo]) {
    await sendOnlyFrames(site.pod, "net1");
    await sendOnlyFrames(router, site.wan("net1").providerDevice);
    site.configure({ wans: { net1: { track: { targets: [beacon.ipv4] } } } });
  }
  await appInFirstBlock(bravo);
  return { router, alpha, bravo };
}

export const topologies = {
  link: { title: "one link", build: wiredSites },
  router: { title: "router", build: routedSites },
};
