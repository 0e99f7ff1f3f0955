import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { ControlChannel } from "../../../gateway/engines/builtin/control-channel.ts";
import { opcodes, TlsAuth, type ControlPacket } from "../../../gateway/engines/builtin/packet.ts";
import type { OpenVpnSpec } from "../../../gateway/engines/engine.ts";
import type { Endpoints } from "../../../native/channel/messages.ts";
import { fromBytes } from "../../../native/net/address.ts";

/** `Command` in daemon_link.h. */
const commandTypes = { installKey: 3, setSendKey: 4, deleteKey: 5 } as const;
export const endpoints: Endpoints = { address: fromBytes(Buffer.from([192, 0, 2, 1])), port: 1194 };

/**
 * One end's real control channel, with a stand-in for its data channel that checks each command.
 * The stand-in answers hard resets, but drops no replay. So the control channel gets more than a real one would pass on.
 */
export class End {
  readonly control: ControlChannel;
  /** The material of each installed key in hex, by key id. */
  readonly keys = new Map<number, string>();
  /** All that were ever installed. */
  readonly usedKeys = new Set<string>();
  sendingId: number | undefined;
  private readonly auth: TlsAuth;
  /** By the client's session id, in hex. */
  private readonly cookies = new Map<string, { cookie: Buffer; isUsed: boolean }>();

  constructor(
    readonly spec: OpenVpnSpec,
    private readonly send: (packet: Buffer) => void,
  ) {
    this.auth = new TlsAuth(spec.profile);
    const ignore = (): void => undefined;
    this.control = new ControlChannel(spec, {
      instance: randomBytes(8),
      sendCommand: (command) => this.obey(command),
      sendPacket: (packet) => this.send(packet),
      debug: ignore,
      onChange: ignore,
      onEnded: ignore,
      onRefused: ignore,
    });
    if (spec.role === "Client") this.control.dial(endpoints.address);
  }

  /** Returns the fields of a packet for this end, if it is under tls-auth and well formed. */
  open(bytes: Buffer): ControlPacket | undefined {
    const packet = this.auth.open(bytes);
    return typeof packet === "string" ? undefined : packet;
  }

  receive(bytes: Buffer): void {
    const packet = this.spec.role === "Server" ? this.open(bytes) : undefined;
    if (packet?.opcode === opcodes.clientReset) return this.answer(packet.sessionId);
    const given = packet && this.cookies.get(packet.sessionId.toString("hex"));
    const isNewSession = given?.isUsed === false && packet.peerSessionId?.equals(given.cookie) === true;
    if (isNewSession) given.isUsed = true;
    this.control.receive({ packet: bytes, endpoints, isNewSession });
  }

  /** Whether the peer has the key that this end sends with. */
  reaches(peer: End): boolean {
    const material = this.keys.get(this.sendingId);
    return material !== undefined && peer.keys.get(this.sendingId) === material.slice(80) + material.slice(0, 80);
  }

  private answer(clientId: Buffer): void {
    const given = this.cookies.get(clientId.toString("hex")) ?? { cookie: randomBytes(8), isUsed: false };
    this.cookies.set(clientId.toString("hex"), given);
    const reset = { opcode: opcodes.serverReset, keyId: 0, acks: [0], message: { id: 0, payload: Buffer.alloc(0) } };
    // Like the data channel's answers, each has a replay id that is below all of the control channel's.
    this.auth["writer"]["sent"] = { seconds: 1, count: 0 };
    this.send(this.auth.seal({ ...reset, sessionId: given.cookie, peerSessionId: clientId }));
  }

  private obey(command: Buffer): void {
    const [type, body] = [command[1], command.subarray(4)];
    if (type === commandTypes.installKey) this.install(body[1 + body[0]], body.subarray(-80).toString("hex"));
    if (type === commandTypes.setSendKey) {
      assert(this.keys.has(body[0]), "it sends only with an installed key");
      this.sendingId = body[0];
    }
    if (type === commandTypes.deleteKey) assert(this.keys.delete(body[0]), "it deletes only an installed key");
  }

  private install(keyId: number, material: string): void {
    assert(!this.usedKeys.has(material), "no key is installed twice, as its nonces would repeat");
    assert(!this.keys.has(keyId), "no key takes the place of an installed one");
    assert(this.keys.size < 3, "at most three keys are installed");
    assert.doesNotMatch(material, /0{32}/, "a key is not wiped before it is installed");
    this.usedKeys.add(material);
    this.keys.set(keyId, material);
  }
}
