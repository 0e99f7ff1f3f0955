// Ways of doing harm to a lab site, for the tests that check what survives and the benchmark that times the recovery.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";
import { processesOfGateway, tunnelsOf } from "./lab.ts";
import { marker } from "./wire.ts";

export const shaped = ["--ceiling-kbps", "20000", "--guaranteed-kbps", "10000"];

/** A container or a systemd unit takes OpenVPN along, which then tells its peer nothing. */
export const endings = {
  SIGTERM: (daemon) => daemon.stop(),
  "kill -9": (daemon) => daemon.stop("SIGKILL"),
  "kill -9 of all": (daemon) => (daemon.killWithChildren(), daemon.ended),
};

/** What to run in a client's pod, and what the repair's event then says. */
export const damages = {
  ruleset: ["nft flush ruleset", /put back chain/],
  "emptied chain": ["nft flush chain inet slicegate leave", /put back chain leave/],
  "dormant table": ["nft add table inet slicegate { flags dormant\\; }", /removed table flag dormant/],
  "added chain": ["nft add chain inet slicegate stray", /removed chain stray/],
  "WAN route": ["ip route delete default table 21001 metric 20", /route 0\.0\.0\.0\/0 via .* table 21001/],
  "slice route": ["ip route delete 10.1.0.0/20 table 21101", /route 10\.1\.0\.0\/20 dev slg/],
  "replaced route": ["ip route replace unreachable default table 21002 metric 20", /route .* table 21002/],
  "slice rule": ["ip rule delete priority 21020 iif net0", /rule 21020: ipv4 iif net0/],
  "guard rule": ["ip rule delete priority 21390", /rule 21390/],
  "WAN qdisc": ["tc qdisc delete dev net1 root", /queue net1 5347: root/],
  "tunnel class": ["tc class delete dev slg1 classid 5347:2", /queue slg1 5347:2/],
  forwarding: ["echo 0 > /proc/sys/net/ipv4/ip_forward", /sysctl net\.ipv4\.ip_forward=1/],
};

/** From now on the site's app sends packets that `watchForClearText` knows to the peer's, whatever becomes of them. */
export function sendMarked(site, peer) {
  const script = `const socket = require("dgram").createSocket("udp4").on("error", () => {});
    setInterval(() => socket.send("${marker}", 7, "${peer.app.address}"), 3);`;
  return site.app.host.start([process.execPath, "-e", script]);
}

/** Kills each of the daemon's OpenVPNs, once it has `count` that are not in `killed`. */
export async function killOpenVpns(daemon, killed, count = processesOfGateway) {
  const living = () => tunnelsOf(daemon).filter((pid) => !killed.has(pid));
  await until("OpenVPN to run", () => living().length === count);
  for (const pid of living()) {
    killed.add(pid);
    // A client's process also ends by itself, to dial another address.
    await Promise.resolve(pid)
      .then((id) => process.kill(id, "SIGKILL"))
      .catch(() => undefined);
  }
}

/** Adds 10,000 routes and deletes them, for ever, beside 10,000 that stay. `rounds` tells how often it has. */
export async function churnRoutes(site, table = "main") {
  const lines = (verb, block) =>
    Array.from(
      { length: 10_000 },
      (_, index) =>
        `route ${verb} 100.${block}.${index >> 8}.${index & 0xff} via ${site.node.address} table ${table} protocol bgp\n`,
    ).join("");
  const file = join(site.folder, "churn");
  await site.pod.ip(lines("replace", 64));
  writeFileSync(file, lines("replace", 65) + lines("delete", 65));
  const churn = site.pod.start(["sh", "-ec", 'while :; do ip -batch "$0"; echo round; done', file]);
  return {
    rounds: () => churn.stdout.split("\n").length - 1,
    stop: () => (churn.killWithChildren(), churn.ended),
  };
}
