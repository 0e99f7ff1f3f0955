// Two gateways without daemons, between a client and a server. They share their addresses on `lan` and `wan`. On `dhcp`
// each has only its own.
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";
import { startAgent } from "./agent.ts";

const shared = { lan: ["10.1.0.1/24", "fd00:1::1/64"], wan: ["192.0.2.1/24", "fd00:2::1/64"] };

/** The client's ports from 20000 are in a zone, as a slice's are. Whatever tracking did not see begin is dropped. */
const ruleset = `table inet lab {
  chain raw { type filter hook prerouting priority -300;
    iifname lan th sport 20001 ct original zone set 1
    iifname lan th sport 20002 ct reply zone set 2
    iifname wan th dport 20002 ct reply zone set 2
    th sport 20003 ct zone set 259
    th dport 20003 ct zone set 259
  }
  chain dnat_in { type nat hook prerouting priority -100;
    ip daddr { 192.0.2.1, 198.51.100.11 } tcp dport 8080 dnat ip to 10.1.0.10:7000
  }
  chain filter { type filter hook forward priority 0;
    ct state invalid drop
    ct state new ct mark set 0x100
  }
  chain snat_out { type nat hook postrouting priority 100;
    th sport { 20002, 20003 } accept
    oifname wan meta nfproto ipv4 snat ip to 192.0.2.1 fully-random
    oifname wan ip6 saddr fd00:1::10 snat ip6 to fd00:2::1 fully-random
    oifname dhcp masquerade fully-random
    iifname lan oifname lan snat ip to 10.1.0.1 fully-random
  }
}
table inet slicegate {
  set sticky_1_wan_1_ipv4 { type ipv4_addr; flags dynamic,timeout; }
  chain remember { type filter hook forward priority 10;
    iifname lan update @sticky_1_wan_1_ipv4 { ip saddr timeout 600s }
  }
}`;

/** Echoes TCP and UDP on port 7000, and gives `state.open` for connections that the test can look at later. */
export function echoes(state) {
  const [net, dgram] = [state.require("net"), state.require("dgram")];
  const track = (socket) => {
    const one = { socket, bytes: 0, error: undefined };
    socket.on("data", ({ length }) => (one.bytes += length)).on("error", ({ code }) => (one.error = code));
    return one;
  };
  state.served = [];
  state.flows = {};
  net.createServer((socket) => state.served.push(track(socket.pipe(socket)))).listen(7000);
  const echo = dgram.createSocket("udp6").bind(7000);
  echo.on("message", (data, from) => echo.send(`${from.address} ${from.port}`, from.port, from.address));
  state.open = (name, options) =>
    new Promise((resolve) => (state.flows[name] = track(net.connect({ port: 7000, ...options }, resolve))));
}

async function buildGateway(lab, wires, name, number, prepare) {
  const host = await lab.host(name);
  const own = {
    lan: [`10.1.0.${number + 1}/24`, `fd00:1::${number + 1}/64`],
    wan: [],
    dhcp: [`198.51.100.1${number}/24`],
  };
  for (const [device, addresses] of Object.entries(own)) await wires.join({ host, device, addresses });
  await host.sysctl({
    "net/ipv4/ip_forward": 1,
    "net/ipv6/conf/all/forwarding": 1,
    "net/ipv4/conf/all/send_redirects": 0,
  });
  await host.ip("link add docker0 up type bridge", "address add 172.17.0.1/16 dev docker0");
  await host.nft(ruleset);
  await prepare?.(host);
  const run = await startAgent(host, { flags: ["--import=tsx"] });
  const path = join(lab.folder, `${name}.link`);
  const module = new URL("sync-end.ts", import.meta.url).href;
  await run(async (state, input) => void (state.end = await (await import(input.module)).startEnd(input)), {
    module,
    path,
    shared,
  });
  const addresses = (verb) =>
    host.ip(
      ...Object.entries(shared).flatMap(([device, all]) => all.map((one) => `address ${verb} ${one} dev ${device}`)),
    );
  const isSynced = () => run(({ end }) => end.sync.isSynced);
  return {
    host,
    run,
    path,
    isSynced,
    copied: () => run(({ end }) => end.sync.figures.copied),
    problems: () => run(({ end }) => end.sync.problems.map(({ message }) => message).join()),
    stage: (...input) => run(({ end }, all) => end.stage(...all), input),
    count: async () => Number(await host.run("conntrack", "-C")),
    hold: () => addresses("add"),
    drop: () => addresses("del"),
    async sendTo(other) {
      await run(({ end }, partner) => end.sendTo(partner), other.path);
      await until("the whole table", other.isSynced);
    },
    /** The table's lines, without what differs between an entry and its copy. */
    async table(...filter) {
      const lines = (await host.run("conntrack", "-L", ...filter)).split("\n").filter(Boolean);
      return lines.map((line) => line.replace(/^(\S+ +\d+) \d+/, "$1").replace(/ (use|secctx)=\S+/g, "")).sort();
    },
  };
}

/** `one` is active. `prepare` is given each gateway's host before its process starts. */
export async function buildSyncLab(lab, prepare?) {
  const [hub, clientHost, serverHost] = await Promise.all(["hub", "client", "server"].map((name) => lab.host(name)));
  await hub.ip(...["lan", "wan", "dhcp"].map((name) => `link add ${name} up type bridge mcast_snooping 0`));
  const wires = {
    async join(end) {
      const port = `${end.host.name}-${end.device}`;
      await lab.link(end, { host: hub, device: port });
      await hub.ip(`link set ${port} master ${end.device}`);
    },
  };
  await wires.join({ host: clientHost, device: "lan", addresses: ["10.1.0.10/24", "fd00:1::10/64", "fd00:1::11/64"] });
  await clientHost.ip("route add default via 10.1.0.1", "route add default via fd00:1::1");
  await wires.join({ host: serverHost, device: "wan", addresses: ["192.0.2.10/24", "fd00:2::10/64"] });
  await wires.join({ host: serverHost, device: "dhcp", addresses: ["198.51.100.100/24"] });
  await serverHost.ip("route add 10.1.0.0/24 via 192.0.2.1", "route add fd00:1::/64 via fd00:2::1");
  const [client, server, one, two] = await Promise.all([
    startAgent(clientHost),
    startAgent(serverHost),
    buildGateway(lab, wires, "one", 1, prepare),
    buildGateway(lab, wires, "two", 2, prepare),
  ]);
  await Promise.all([client(echoes), server(echoes), one.hold(), one.run(({ end }) => end.sync.takeOver())]);
  const macOf = async ({ host }, device) => JSON.parse(await host.run("ip", "-j", "link", "show", device))[0].address;
  return {
    hub,
    client,
    server,
    clientHost,
    serverHost,
    one,
    two,
    macOf,
    /** Stands for the announcements of the gateway that has taken the addresses. */
    async pointAt(gateway) {
      for (const [host, device] of [
        [clientHost, "lan"],
        [serverHost, "wan"],
      ]) {
        const mac = await macOf(gateway, device);
        await host.ip(...shared[device].map((one) => `neigh replace ${one.split("/")[0]} lladdr ${mac} dev ${device}`));
      }
    },
  };
}

/** Sends on each named connection, and resolves to "echoed" or the error's code for each. */
export function exchange(agent, names) {
  return agent(async ({ flows }, wanted) => {
    const outcome = async (flow) => {
      const { bytes } = flow;
      flow.socket.write("x");
      for (let waits = 0; waits < 1000 && !flow.error && flow.bytes === bytes; waits++)
        await new Promise((resolve) => setTimeout(resolve, 10));
      return flow.error ?? (flow.bytes > bytes ? "echoed" : "hangs");
    };
    return Object.fromEntries(await Promise.all(wanted.map(async (name) => [name, await outcome(flows[name])])));
  }, names);
}

export function openAll(agent, connections) {
  return agent(async ({ open }, all) => {
    await Promise.all(Object.entries(all).map(([name, options]) => open(name, options)));
  }, connections);
}

/** Keeps 256 KB in flight on an open connection. */
export function startTransfer(agent, name) {
  return agent(({ flows }, one) => {
    const { socket } = flows[one];
    socket.write(Buffer.alloc(1 << 18));
    socket.on("data", (data) => setTimeout(() => socket.writable && socket.write(data), 30));
  }, name);
}

/** Resolves when two more megabytes have come back on it. */
export async function transfers(agent, name) {
  const read = () => agent(({ flows }, one) => ({ ...flows[one], socket: undefined }), name);
  const { bytes } = await read();
  await until(`the transfer on ${name}`, async () => {
    const now = await read();
    if (now.error) throw new Error(now.error);
    return now.bytes > bytes + (2 << 20);
  });
}
