import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { beacon } from "../../deploy/lab/internet.ts";
import { writeWhole } from "../../deploy/lab/site.ts";
import { differences, freshStartState, settledSnapshot } from "../support/kernel-state.ts";
import { afterPass, editResources, stoppedSites, writeDocuments } from "../support/lab.ts";
import { uciInterface } from "../support/multi-wan.ts";
import { runs } from "../support/mutations.ts";
import { sdewan } from "../support/offline.ts";
import test from "../support/serial.ts";

const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 3 });
const some = (items) => fc.shuffledSubarray(items);

const wan = fc.record({
  metric: fc.integer({ min: 1, max: 2 }),
  weight: fc.integer({ min: 1, max: 3 }),
  uploadKbps: maybe(fc.constantFrom(10_000, 100_000)),
  hasIpv6: fc.boolean(),
});

const rules = [
  { protocol: "tcp", destinationPort: 443, policy: "chosen", sticky: true },
  { name: "far", destinationSet: "far", policy: "chosen" },
  { interface: "net3", protocol: "udp", policy: "blackhole" },
];

/** Those in a group need each other. */
const resourceGroups = [
  [
    sdewan("Mwan3Policy", "first", { members: [{ network: "provider-net1", metric: 1, weight: 1 }] }),
    sdewan("Mwan3Rule", "mail", { policy: "first", proto: "tcp", dest_port: "25", sticky: "1" }),
  ],
  [
    sdewan("FirewallZone", "wan", { network: ["provider-net1"], input: "REJECT", masq: "1" }),
    sdewan("FirewallZone", "lan", { network: ["office"], input: "ACCEPT" }),
    sdewan("FirewallDNAT", "web", { src: "wan", dest: "lan", proto: "tcp", src_dport: "80", dest_ip: "192.168.10.10" }),
  ],
  [sdewan("CNFRoute", "back", { dst: "192.168.77.0/24", gw: "192.168.10.10", dev: "net3" })],
  [sdewan("CNFRouteRule", "aside", { src: "192.168.77.0/24", table: "40" })],
];

const mwan3 = `${uciInterface("net1")}config member m\noption interface net1\nconfig policy own\nlist use_member m
config rule dns\noption proto udp\noption dest_port 53\noption use_policy own\n`;

const configuration = fc.record({
  wans: fc.record({ net1: wan, net2: maybe(wan), net4: maybe(wan) }),
  rules: some(rules),
  far: some(["198.51.100.0/25", "198.51.100.128/25", "2001:db8:7::/48"]),
  failback: fc.boolean(),
  hasMwan3: fc.boolean(),
  resources: some(resourceGroups),
  slice: maybe(
    fc.record({
      ceilingKbps: fc.constantFrom(0, 5000, 20_000),
      dscpClass: fc.constantFrom("Default", "EF"),
      ports: fc.shuffledSubarray([31_001, 31_002, 31_003], { minLength: 1 }),
      mtu: maybe(fc.constant(1200)),
      isExposed: fc.boolean(),
    }),
  ),
});

/** How the next edit follows: after a pass, at once, with the daemon stopped, or after a broken file. */
const step = fc.tuple(configuration, fc.constantFrom("applied", "applied", "overtaken", "stopped", "broken"));

function write(site, paired, { wans, rules, far, failback, hasMwan3, resources, slice }) {
  const used = Object.entries(wans).filter(([, options]) => options);
  const optionsOf = (device, { hasIpv6, ...options }) => ({
    ...options,
    nextHop: [site.wan(device).nextHop, ...(hasIpv6 ? [site.wan(device).ipv6.nextHop] : [])],
    // A busy machine must not make a WAN fail, which would be another state.
    track: { targets: [beacon.ipv4, beacon.ipv6], down: 1000 },
  });
  const expose = slice?.isExposed ? [{ address: "10.1.0.200", port: 80, to: "10.96.0.10:8080" }] : [];
  site.configure({
    wans: Object.fromEntries(used.map(([device, options]) => [device, optionsOf(device, options)])),
    policies: { chosen: { members: used.map(([device], index) => ({ wan: device, metric: 9 - index })), failback } },
    addressSets: { far },
    rules,
    slices: { red: { mtu: slice?.mtu, expose } },
    // Without this, the slice's attachment stays closed for having been one.
    release: slice ? [] : ["net0"],
  });
  writeWhole(site.files.mwan3, hasMwan3 ? mwan3 : "");
  writeDocuments(join(site.files.resources, "sdewan.yaml"), resources.flat());
  writeWhole(join(site.files.resources, "red.yaml"), slice ? paired : "");
  if (!slice) return;
  editResources(site, "WorkerSliceGateway", ({ spec }) => (spec.localGatewayConfig.nodePorts = slice.ports));
  editResources(site, "WorkerSliceConfig", ({ spec }) =>
    Object.assign(spec.qosProfileDetails, {
      bandwidthCeilingKbps: slice.ceilingKbps,
      bandwidthGuaranteedKbps: slice.ceilingKbps / 2,
      dscpClass: slice.dscpClass,
    }),
  );
}

/** Counting passes would not do: an edit's own effects on the kernel start more, which may end before the next is read. */
async function untilRead(site) {
  const marker = join(site.files.resources, "marker.yaml");
  const isSeen = ({ problems }) => problems.some(({ message }) => message.includes(marker));
  writeWhole(marker, "[");
  await site.until("it has read the marker", isSeen);
  rmSync(marker);
  await site.until("the marker is gone", (status) => !isSeen(status));
}

/** IPv6 forwarding, once it is on, is meant to stay until `cleanup`. */
const isUnmeant = (line) => !line.startsWith("sysctls ipv6/", 2);

test("any order of configurations ends in the kernel state of the last one alone", async (t) => {
  const { alpha: site } = await stoppedSites(t, [], { wans: 3, ipv6: true });
  const paired = readFileSync(join(site.files.resources, "red.yaml"), "utf8");
  await site.start();
  const states = [await settledSnapshot(site)];

  const endsAsAlone = async (steps, last) => {
    for (const [inputs, how] of steps) {
      if (how === "stopped") await site.daemon.stop("SIGKILL");
      write(site, paired, inputs);
      if (how === "stopped") await site.start();
      if (how === "broken") writeWhole(site.files.settings, "wans: [");
      if (how !== "overtaken") await afterPass(site);
    }
    write(site, paired, last);
    await untilRead(site);
    await afterPass(site);
    // A WAN that is added must answer some probes before it is used.
    const { problems } = await site.until("its WANs are online", ({ wans }) =>
      wans.every(({ state }) => state === "online" || state === "disabled"),
    );
    const errors = problems.filter(({ severity }) => severity === "error");
    const lived = await settledSnapshot(site);
    states.push(await freshStartState(site, { peersAway: true }));
    const faults = [...errors.map(({ message }) => message), ...differences(states.at(-1), lived).filter(isUnmeant)];
    if (faults.length > 0) throw new Error(faults.join("\n"));
  };
  const steps = fc.array(step, { minLength: 2, maxLength: 4 });
  await fc.assert(fc.asyncProperty(fc.noBias(steps), fc.noBias(configuration), endsAsAlone), {
    ...runs(4),
    endOnFailure: true,
    includeErrorInReport: true,
  });
  // The comparison does tell configurations apart.
  for (const [index, state] of states.slice(1).entries()) t.not(differences(states[index], state).length, 0);
});
