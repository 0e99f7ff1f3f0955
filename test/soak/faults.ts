// What befalls a site. Each kind makes a step as test/soak/rounds.ts describes it, with all choices made beforehand.
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { writeWhole } from "../../deploy/lab/site.ts";
import { tunnelsOf } from "../support/lab.ts";

const mortal = ({ sites, steady }) => sites.filter((site) => site !== steady);

function restart(signal) {
  return (world, dice) => {
    const site = dice.pick(mortal(world));
    const apply = async () => {
      await site.daemon.stop(signal);
      await site.boot();
    };
    return { site, text: `${signal}, and a restart`, uses: ["daemon"], apply };
  };
}

function peerGone(world, dice) {
  const [site, signal] = [dice.pick(mortal(world)), dice.pick(["SIGKILL", "SIGTERM"])];
  return {
    site,
    text: `gone by ${signal}`,
    uses: ["daemon"],
    apply: () => ((site.faults.isStopped = true), site.daemon.stop(signal)),
    undo: () => ((site.faults.isStopped = false), site.boot()),
  };
}

function killOpenVpn({ sites }, dice) {
  const [site, first, count] = [dice.pick(sites), dice.below(6), dice.pick([1, 2, 6])];
  const apply = () => {
    const running = site.faults.isStopped ? [] : tunnelsOf(site.daemon);
    for (const pid of running.filter((_, place) => (place + first) % running.length < count)) {
      try {
        process.kill(pid, "SIGKILL");
      } catch {
        // It has just ended by itself.
      }
    }
  };
  return { site, text: `up to ${count} OpenVPNs killed`, uses: [], apply };
}

function wanFault(ways, mend) {
  return ({ sites }, dice) => {
    const [site, [way, cut]] = [dice.pick(sites), dice.pick(Object.entries(ways))];
    const uplinks = dice.pick([[0], [0], [1], [0, 1]]).map((place) => site.uplinks[place]);
    const devices = uplinks.map(({ device }) => device);
    return {
      site,
      text: `${devices.join(" and ")} ${way}`,
      uses: devices,
      async apply() {
        for (const uplink of uplinks) await cut(uplink, site);
        for (const device of devices) site.faults.deadWans.add(device);
      },
      async undo() {
        for (const uplink of uplinks) await mend(uplink, site);
        for (const device of devices) site.faults.deadWans.delete(device);
      },
    };
  };
}

const cuts = {
  "cut silently": (uplink) => uplink.dropSilently(),
  "cut inbound": (uplink) => uplink.dropSilently("inbound"),
  "cut outbound": (uplink) => uplink.dropSilently("outbound"),
  "without carrier": (uplink) => uplink.loseCarrier(),
};

/** Another program deletes one of the things that `list` prints. The daemon may have been quicker. */
function deletion(what, uses, list, remove) {
  return ({ sites }, dice) => {
    const [site, place] = [dice.pick(sites), dice.below(1000)];
    const apply = async () => {
      const lines = (await site.pod.run("sh", "-c", `${list} || true`)).split("\n").filter(Boolean);
      const command = lines.length > 0 ? remove(lines[place % lines.length]) : "true";
      await site.pod.start(["sh", "-c", command]).ended;
      return command;
    };
    return { site, text: `${what} deleted`, uses, apply };
  };
}

function flush(uses, ...commands) {
  return ({ sites }, dice) => {
    const [site, command] = [dice.pick(sites), dice.pick(commands)];
    return { site, text: command, uses, apply: async () => void (await site.pod.start(["sh", "-c", command]).ended) };
  };
}

function foreignRoutes({ sites }, dice) {
  const site = dice.pick(sites);
  const script = `
    batch() { awk "BEGIN { for (n = 0; n < 10000; n++) print \\"route $1 blackhole 172.20.\\" int(n / 250) \\".\\" n % 250 \\" protocol 200\\" }" | ip -batch -; }
    trap 'ip route flush protocol 200; exit' TERM
    echo churning
    while :; do batch add; sleep 0.3; batch delete; sleep 0.3; done`;
  let churn;
  return {
    site,
    text: "10,000 foreign routes churn",
    uses: ["foreign routes"],
    apply: () => (churn = site.pod.start(["sh", "-ec", script])).prints(/churning/),
    async undo() {
      churn.signal("SIGTERM");
      await churn.succeeds();
    },
  };
}

function volumeFault(text, apply, undo) {
  return ({ sites }, dice) => {
    const site = dice.pick(sites);
    return { site, text, uses: ["state"], apply: () => site.volume[apply](), undo: () => site.volume[undo]() };
  };
}

function stateFileFault(what, spoil, mend) {
  return ({ sites }, dice) => {
    const [site, name] = [dice.pick(sites), dice.pick(["sources", "site", "keys", "health"])];
    const file = join(site.volume.folder, `${name}.json`);
    const [apply, undo] = [() => spoil(file), () => mend?.(file)];
    return { site, text: `${name}.json ${what}`, uses: ["state"], apply, undo };
  };
}

const truncate = (file) => writeFileSync(file, readFileSync(file).subarray(0, 20));

/** These stay within the certificates' dates, outside which no handshake may succeed. */
function clockStep({ sites }, dice) {
  const [site, hours] = [dice.pick(sites), dice.pick([-12, -0.05, 0.05, 12, 24 * 7])];
  const [apply, undo] = [hours * 3600, 0].map((seconds) => () => site.clock.set(seconds));
  return { site, text: `the clock steps by ${hours} h`, uses: ["clock"], apply, undo };
}

export const faults = [
  restart("SIGKILL"),
  restart("SIGTERM"),
  peerGone,
  killOpenVpn,
  wanFault(cuts, (uplink) => uplink.restore()),
  wanFault({ deleted: ({ device }, { pod }) => pod.ip(`link delete ${device}`) }, (uplink, site) =>
    site.connect(uplink),
  ),
  flush(["filter"], "nft flush ruleset"),
  flush(["routing"], "ip rule flush protocol 83", "ip route flush table all protocol 83"),
  deletion(
    "a route",
    ["routing"],
    "ip -4 route show table all protocol 83",
    (route) => `ip route delete ${route.replace(/linkdown|dead/g, "")}`,
  ),
  deletion(
    "a rule",
    ["routing"],
    "ip rule | grep 'proto 83'",
    (rule) => `ip rule delete priority ${rule.replace(/:|\[detached]/g, "")}`,
  ),
  deletion("a qdisc", [], "tc qdisc | grep 'htb 5347:' | grep -o 'dev .* root'", (qdisc) => `tc qdisc delete ${qdisc}`),
  deletion(
    "a tunnel's device or an IFB",
    [],
    "ip -o link | grep -oE 'slg[a-z]*[0-9]+'",
    (device) => `ip link delete ${device}`,
  ),
  foreignRoutes,
  volumeFault("the state directory is full", "fill", "makeRoom"),
  volumeFault("the state directory is read-only", "makeReadOnly", "makeWritable"),
  stateFileFault("is truncated", truncate),
  stateFileFault(
    "has a newer format",
    (file) => writeWhole(file, '{"format":2}'),
    (file) => rmSync(file, { force: true }),
  ),
  clockStep,
];
