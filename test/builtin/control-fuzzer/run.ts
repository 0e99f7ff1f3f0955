// A stateful fuzzer for the daemon's control channel. A real client and server talk, with real TLS, through an attacker.
// A seed decides the attacker's steps. The keys and TLS's own random bytes differ in each run.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { formatStaticKey } from "../../../gateway/credentials/key-material.ts";
import type { Role } from "../../../gateway/credentials/profile.ts";
import { TlsAuth } from "../../../gateway/engines/builtin/packet.ts";
import { TlsStream } from "../../../gateway/engines/builtin/tls-stream.ts";
import type { OpenVpnSpec } from "../../../gateway/engines/engine.ts";
import { Random } from "../../simulator/random.ts";
import { clientAuth, issue, serverAuth, type Issued } from "../../support/certificates.ts";
import { SimulatedClock } from "./clock.ts";
import { End, endpoints } from "./end.ts";
import { forge, hostileText, mutate } from "./mutations.ts";

/** Each can do what the network can: lose, delay, reorder, damage and replay packets. */
export const attackers = ["network", "tls-auth key", "certificate", "wrong certificate"] as const;
type Attacker = (typeof attackers)[number];

const roles = ["Client", "Server"] as const;
const peerOf = { Client: "Server", Server: "Client" } as const;
const steps = 100;

/** Both ends' settings. The certificate of an `impostor` is from another CA of the same name. */
async function makeSpecs(impostor?: Role): Promise<Record<Role, OpenVpnSpec>> {
  const [ca, otherCa] = await Promise.all([issue({ name: "CA" }), issue({ name: "CA" })]);
  const tlsAuthKey = formatStaticKey(randomBytes(256));
  const specOf = async (role: Role): Promise<OpenVpnSpec> => {
    const issuer: Issued = role === impostor ? otherCa : ca;
    const { cert, key } = await issue({ name: role, issuer, purpose: role === "Server" ? serverAuth : clientAuth });
    const keys = { ca: ca.cert, certificate: cert, privateKey: key, tlsAuthKey };
    return {
      role,
      profile: { ...keys, digest: "SHA256", keyDirection: role === "Server" ? 0 : 1, mtu: 1300 },
      remote: { gatewayName: peerOf[role], vpnIp: endpoints.address },
      port: endpoints.port,
      renegotiateSeconds: 3600,
      pushes: { forAny: [], forStock: [] },
    } as OpenVpnSpec;
  };
  return { Client: await specOf("Client"), Server: await specOf("Server") };
}

interface Datagram {
  to: Role;
  bytes: Buffer;
}

class Run {
  readonly ends: Record<Role, End>;
  /** The ends of now, and those that were restarted. */
  readonly allEnds: End[] = [];
  private readonly inFlight: Datagram[] = [];
  private readonly recorded: Datagram[] = [];

  constructor(
    private readonly specs: Record<Role, OpenVpnSpec>,
    private readonly attacker: Attacker,
    private readonly random: Random,
    private readonly clock: SimulatedClock,
  ) {
    this.ends = { Client: this.start("Client"), Server: this.start("Server") };
  }

  get isConnected(): boolean {
    return roles.every((role) => this.ends[role].reaches(this.ends[peerOf[role]]));
  }

  async attack(): Promise<void> {
    const { random, inFlight, recorded } = this;
    const role = random.pick(roles);
    const takeAny = (): Datagram | undefined => inFlight.splice(random.below(inFlight.length), 1)[0];
    const recent = (): Datagram | undefined => recorded.at(-random.spread(1, recorded.length + 1));
    const choices: [weight: number, step: () => unknown][] = [
      [30, () => this.deliver(inFlight.shift())],
      [15, () => this.behave(0.02, () => false)],
      [8, () => this.deliver(takeAny())],
      [4, takeAny],
      [8, () => this.deliver(recent())],
      [8, () => this.deliver(this.spoil(random.chance(0.5) ? takeAny() : recent()))],
      [8, () => this.clock.advance(random.spread(10, 3000))],
      [0.5, () => this.clock.advance(random.spread(3000, 100_000))],
      [8, () => this.renegotiate(role)],
      [0.5, () => this.restart(role)],
      [0.5, () => this.ends.Client.control.dial(endpoints.address)],
    ];
    let left = random.next() * choices.reduce((sum, [weight]) => sum + weight, 0);
    await choices.find(([weight]) => (left -= weight) < 0)?.[1]();
    await this.clock.advance(2);
  }

  /** Delivers every packet in order for that long, or until `isDone`. Returns whether it is. */
  async behave(forSeconds: number, isDone: () => boolean): Promise<boolean> {
    const endMs = this.clock.nowMs + 1000 * forSeconds;
    while (this.clock.nowMs < endMs && !isDone()) {
      const datagrams = this.inFlight.splice(0);
      for (const datagram of datagrams) this.deliver(datagram);
      await this.clock.advance(datagrams.length > 0 ? 5 : Math.min(500, endMs - this.clock.nowMs));
    }
    return isDone();
  }

  renegotiate(role: Role): void {
    this.ends[role].control.active?.renegotiate(this.ends[role].sendingId);
  }

  private start(role: Role): End {
    const end = new End(this.specs[role], (bytes) => {
      for (const list of [this.inFlight, this.recorded]) list.push({ to: peerOf[role], bytes });
    });
    this.allEnds.push(end);
    return end;
  }

  private restart(role: Role): void {
    this.ends[role].control.close();
    this.ends[role] = this.start(role);
  }

  private deliver(datagram: Datagram | undefined): void {
    if (datagram) this.ends[datagram.to].receive(Buffer.from(datagram.bytes));
  }

  private spoil(datagram: Datagram | undefined): Datagram | undefined {
    if (!datagram) return undefined;
    const { to, bytes } = datagram;
    const canSign = this.attacker !== "network" && this.ends[to].open(bytes);
    const auth = new TlsAuth(this.specs[peerOf[to]].profile);
    return { to, bytes: canSign ? forge(this.random, bytes, auth) : mutate(this.random, bytes) };
  }
}

/** Has the ends send hostile text inside TLS, at times. Returns a function that stops that. */
function corruptTls(random: Random): () => void {
  const { write } = TlsStream.prototype;
  TlsStream.prototype.write = function (bytes: Buffer): Promise<unknown> {
    return write.call(this, random.chance(0.3) ? hostileText(random, bytes) : bytes);
  };
  return () => void (TlsStream.prototype.write = write);
}

/** Once the attack is over, the ends must connect, and then renew their keys. */
async function checkRecovery(run: Run): Promise<void> {
  const { Client: client, Server: server } = run.ends;
  const hasNewKeys = async (): Promise<boolean> => {
    const before = client.usedKeys.size;
    run.renegotiate("Client");
    const isRenewed = (): boolean => client.usedKeys.size > before && client.sendingId === server.sendingId;
    return run.behave(100, () => isRenewed() && run.isConnected);
  };
  // Time-outs must first clear what the attack has left, so this may take more than one try.
  for (let tries = 0; tries < 3; tries++) if (await hasNewKeys()) return;
  assert.fail("the ends connect and renew their keys after the attack");
}

/** Plays one run, and rejects if a check fails. Resolves to the attacker, and how many keys were installed under attack. */
export async function fuzzControlChannel(seed: number): Promise<{ attacker: Attacker; keys: number }> {
  const random = new Random(seed);
  const attacker = attackers[seed % attackers.length];
  const impostor = attacker === "wrong certificate" ? random.pick(roles) : undefined;
  const specs = await makeSpecs(impostor);
  const clock = new SimulatedClock();
  const stopCorrupting = attacker === "certificate" ? corruptTls(random) : undefined;
  try {
    const run = new Run(specs, attacker, random, clock);
    for (let step = 0; step < steps; step++) await run.attack();
    stopCorrupting?.();
    const keys = run.allEnds.reduce((sum, end) => sum + end.usedKeys.size, 0);
    if (impostor) {
      await run.behave(2, () => false);
      assert(
        run.allEnds.every((end) => end.usedKeys.size === 0),
        "a wrong certificate gets no key",
      );
    } else await checkRecovery(run);

    for (const role of roles) run.ends[role].control.close();
    await clock.advance(0);
    assert(
      run.allEnds.every((end) => end.keys.size === 0),
      "closing deletes every key",
    );
    assert.equal(clock.timers.size, 0, "closing stops every timer");
    return { attacker, keys };
  } catch (cause) {
    throw new Error(`seed ${seed} fails, with an attacker who has the ${attacker}: ${String(cause)}`, { cause });
  } finally {
    stopCorrupting?.();
    clock.restore();
  }
}
