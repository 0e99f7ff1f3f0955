import type { PathSite } from "../../gateway/paths/manager.ts";
import type { KeyStore } from "../../gateway/paths/ports.ts";
import type { GatewayState } from "../../gateway/paths/state.ts";
import type { Uplinks } from "../../gateway/paths/uplinks.ts";
import * as settings from "../../gateway/settings/paths.ts";
import { tunnelKinds } from "../../gateway/slices/tunnel-kinds.ts";
import { useOf, type Assignment } from "../../gateway/slices/path-uses.ts";
import type { PathDecision } from "../../gateway/slices/steering.ts";
import { Daemon } from "./daemon.ts";
import { Tunnel } from "./tunnel.ts";
import { Wan, type WanSetup } from "./wan.ts";
import type { World } from "./world.ts";

export interface SiteSetup {
  /** Best first. By default there are two. */
  wans?: WanSetup[];
  /** As in settings.yaml. */
  paths?: object;
  keys?: object;
  /** The slice's `multipath` and `classes`, of which paths read no filter. */
  slice?: object;
  /** A second gateway at the site would take over. */
  hasStandby?: boolean;
  canRedirect?: boolean;
  canHash?: boolean;
}

/** How long the daemon takes to learn of a change of carrier, and its WAN tracker to find a WAN dead or alive. */
const noticeMs = { carrier: 5, offline: 700, online: 3000 };
const gatewayKey = "gateway";

/** A host with one gateway. What the kernel and the disk hold is here, and so outlasts the daemon. */
export class Site {
  readonly isClient: boolean;
  readonly wans: Wan[];
  readonly tunnels: Tunnel[];
  readonly devices: Map<string, { index: number }>;
  readonly keyStore: KeyStore = {
    value: new Map(),
    problem: undefined,
    save(keys) {
      this.value = structuredClone(keys);
    },
  };
  /** By port. */
  readonly probesSent: Record<number, number> = {};
  daemon: Daemon | undefined;
  /** The tunnel that the slice's route leads into, and how often that has changed. */
  route: Tunnel | undefined;
  routeChanges = 0;
  private assignments: readonly Assignment[] = [];
  /** The name of the keys in its Secret. */
  secret = "first";
  private cachedModel: PathSite | undefined;

  constructor(
    readonly world: World,
    readonly name: "client" | "server",
    readonly setup: SiteSetup,
  ) {
    this.isClient = name === "client";
    this.wans = (setup.wans ?? [{}, {}]).map((wanSetup, index) => {
      const address = `${this.isClient ? "203.0.113" : "192.0.2"}.${index + 1}`;
      const wan: Wan = new Wan(index + 1, address, wanSetup, (what) => this.onWanChange(wan, what));
      return wan;
    });
    this.tunnels = world.ports.map((port) => new Tunnel(this, port));
    // A device has its port as its index.
    this.devices = new Map(world.ports.map((port) => [`slg${port}`, { index: port }]));
    for (const port of world.ports) this.probesSent[port] = 0;
  }

  get peer(): Site {
    return this.isClient ? this.world.server : this.world.client;
  }

  /** Undefined until a daemon has steered. */
  get state(): GatewayState | undefined {
    return this.daemon?.paths.gatewayState(gatewayKey);
  }

  /** The WAN of the path that carries the traffic, if that is up. */
  get activeWan(): string | undefined {
    return this.state?.paths.find(({ isActive, isUp }) => isActive && isUp)?.uplink?.device;
  }

  /** How many key sets are on its disk. */
  get storedKeySets(): number {
    return this.keyStore.value.get(gatewayKey)?.sets.length ?? 0;
  }

  /** The parts of a resolved site that paths read. */
  get model(): PathSite {
    this.cachedModel ??= this.resolve();
    return this.cachedModel;
  }

  /** As `uplinksOf` gives them: if no WAN is online, all usable ones are tried. */
  get uplinks(): Uplinks {
    const usable = this.wans.filter(({ tracked }) => tracked.isUsable);
    const working = usable.filter(({ tracked }) => tracked.isOnline);
    const undrained = working.filter(({ isDrained }) => !isDrained);
    const online = [undrained, working].find((wans) => wans.length > 0) ?? usable;
    const all = this.wans.map(
      ({ number, name, address, metered, isOverBudget, isDrained, tracked, delayMs, setup }) => ({
        wan: { number, metered, weight: setup.weight, uploadKbps: setup.uploadKbps },
        number,
        device: name,
        addresses: [address],
        isUsable: tracked.isUsable,
        isOverBudget,
        isDrained: isDrained && !online.some((wan) => wan.number === number),
        cost: number - 1,
        tier: setup.tier ?? 0,
        roundTripMs: 2 * delayMs,
      }),
    );
    const doubted = usable.filter((wan) => !online.includes(wan));
    return { all, online: online.map(({ number }) => number), doubted: doubted.map(({ number }) => number) };
  }

  tunnelOn(port: number): Tunnel {
    return this.tunnels[this.world.ports.indexOf(port)];
  }

  /** The tunnel that a flow of that class takes, as nftables chooses it. Undefined if the flow is refused. */
  tunnelFor(flow: number, trafficClass = this.model.paths[0].slice): Tunnel | undefined {
    const buckets = this.assignments.find(({ use }) => use === useOf(trafficClass))?.buckets;
    return buckets ? this.route && this.tunnelOn(buckets[flow % buckets.length]) : this.route;
  }

  start(): void {
    this.world.disturb(`${this.name} starts`);
    this.daemon ??= new Daemon(this);
  }

  /** In a power cut the peer is told nothing. */
  stop(how: "in good order" | "by a power cut" = "in good order"): void {
    this.world.disturb(`${this.name} stops ${how}`);
    this.daemon?.end();
    this.daemon = undefined;
    for (const tunnel of this.tunnels) tunnel.stop(how === "in good order");
  }

  stall(forMs: number): void {
    this.world.disturb(`${this.name}'s daemon stalls for ${forMs} ms`);
    this.daemon?.stall(forMs);
    this.world.scheduler.after(forMs, () => this.world.disturb(`${this.name}'s stall ends`));
  }

  crashTunnel(port: number): void {
    this.world.disturb(`${this.name}'s tunnel ${port} crashes`);
    this.tunnelOn(port).crash();
  }

  setOverBudget(number: number, isOverBudget: boolean): void {
    this.world.disturb(`${this.name}'s net${number} is ${isOverBudget ? "over" : "within"} its budget`);
    this.wans[number - 1].isOverBudget = isOverBudget;
    this.daemon?.requestSteering();
  }

  setDrained(number: number, isDrained: boolean): void {
    this.world.disturb(`${this.name}'s net${number} is ${isDrained ? "drained" : "undrained"}`);
    this.wans[number - 1].isDrained = isDrained;
    this.daemon?.requestSteering();
  }

  giveKeys(name: string): void {
    this.world.disturb(`${this.name} gets the keys ${name}`);
    this.secret = name;
    this.cachedModel = undefined;
    this.daemon?.requestSteering();
  }

  /** Writes the rules and the route. */
  steer(decisions: readonly PathDecision[]): void {
    for (const { path, uplink } of decisions) this.tunnelOn(path.port).steeredWan = this.wans[uplink?.wan.number - 1];
    const active = decisions.find(({ isActive }) => isActive);
    const route = active && this.tunnelOn(active.path.port);
    if (route !== this.route) this.routeChanges++;
    this.route = route;
    this.assignments = decisions[0]?.assignments ?? this.assignments;
    this.world.onSteered(this);
  }

  private onWanChange(wan: Wan, what: string): void {
    const { hasCarrier, answersProbes, tracked } = wan;
    this.world.disturb(`${this.name}'s ${wan.name} ${what}`);
    this.world.scheduler.after(noticeMs.carrier, () => {
      if (tracked.isUsable === hasCarrier) return;
      tracked.isUsable = hasCarrier;
      this.daemon?.requestSteering();
    });
    this.world.scheduler.after(answersProbes ? noticeMs.online : noticeMs.offline, () => {
      if (wan.answersProbes !== answersProbes || tracked.isOnline === answersProbes) return;
      tracked.isOnline = answersProbes;
      this.daemon?.requestSteering();
    });
  }

  private resolve(): PathSite {
    const { world, secret, isClient, setup } = this;
    const addresses = isClient ? world.server.wans.map(({ address }) => address) : [];
    const pairing = {
      role: isClient ? "Client" : "Server",
      kind: tunnelKinds.OpenVPN[world.protocol],
      protocol: world.protocol,
      local: { gatewayName: this.name },
      remote: { gatewayName: this.peer.name },
      hosts: addresses,
      addresses,
      profile: { ca: secret, tlsAuthKey: secret, digest: "SHA256" },
    };
    const slice = { qos: { ceilingKbps: 0 }, multipath: "failover", classes: [], ...setup.slice };
    return {
      gateways: [{ key: gatewayKey, readiness: { state: "ready", pairing } }],
      paths: world.ports.map((port, id) => {
        return { key: `${port}`, id, number: port, port, device: `slg${port}`, mtu: 1300, gatewayKey, pairing, slice };
      }),
      pathOptions: settings.paths.parse(setup.paths),
      keyOptions: settings.keys.parse(setup.keys),
    };
  }
}
