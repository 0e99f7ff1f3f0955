// Option negotiation. The client lists what it supports in its peer info (IV_*), and the server chooses in PUSH_REPLY.
import type { OpenVpnSpec } from "../engine.ts";
import { ciphers, clientName, vpnNetmask } from "../protocol.ts";

/** Bits of IV_PROTO. */
const ivProto = {
  dataV2: 1 << 1,
  requestPush: 1 << 2,
  tlsKeyExport: 1 << 3,
  exitNotify: 1 << 7,
  tlsCrypt: 1 << 9,
} as const;
const requiredIvProto = ivProto.dataV2 | ivProto.tlsKeyExport | ivProto.exitNotify;
const tooOld = "the peer is older than OpenVPN 2.6";

export interface NegotiatedOptions {
  cipher: string;
  peerId: number;
  /** The client is not a slicegate. It has no probes, so the server pings it each second. */
  isStockClient?: boolean;
  /** Renegotiations use dynamic tls-crypt. */
  usesTlsCrypt?: boolean;
  /** The client accepts a pushed `tun-mtu`. */
  acceptsMtu?: boolean;
  /** The id of the peer's data channel process, if both ends have multipath frames. */
  peerInstance?: Buffer;
}

/** Why only stock OpenVPN can serve this peer. */
export interface Unsupported {
  unsupported: string;
}

/** How each end offers version 1 of the multipath frames. The id of its process follows, in hex. */
const multipathOffers = { Client: "IV_SLICEGATE_MULTIPATH=1 ", Server: "slicegate-multipath 1 " } as const;

/** `instance` is the id of our data channel process. */
export function clientPeerInfo(instance: Buffer): string {
  return [
    "IV_PLAT=linux",
    `IV_PROTO=${requiredIvProto | ivProto.requestPush}`,
    `IV_CIPHERS=${ciphers.join(":")}`,
    `IV_GUI_VER=${clientName}`,
    multipathOffers.Client + instance.toString("hex"),
    "",
  ].join("\n");
}

function valueAfter(lines: readonly string[], start: string): string | undefined {
  return lines.find((line) => line.startsWith(start))?.slice(start.length);
}

function instanceAfter(lines: readonly string[], offer: string): Buffer | undefined {
  const hex = valueAfter(lines, offer) ?? "";
  return /^[0-9a-f]{16}$/.test(hex) ? Buffer.from(hex, "hex") : undefined;
}

/** Chooses a server's options from the client's peer info. The cipher is our most preferred one that it offers. */
export function negotiateWithClient(peerInfo: string): NegotiatedOptions | Unsupported {
  const lines = peerInfo.split("\n");
  const supported = Number(valueAfter(lines, "IV_PROTO="));
  if ((supported & requiredIvProto) !== requiredIvProto) return { unsupported: tooOld };
  const offered = valueAfter(lines, "IV_CIPHERS=")?.toUpperCase().split(":");
  const cipher = ciphers.find((name) => offered?.includes(name));
  if (!cipher) return { unsupported: "the peer offers no AEAD cipher" };
  return {
    cipher,
    peerId: 0,
    isStockClient: valueAfter(lines, "IV_GUI_VER=") !== clientName,
    usesTlsCrypt: (supported & ivProto.tlsCrypt) !== 0,
    acceptsMtu: Number(valueAfter(lines, "IV_MTU=")) > 0,
    peerInstance: instanceAfter(lines, multipathOffers.Client),
  };
}

/** Returns the PUSH_REPLY exactly as OpenVPN 2.6 writes it, so that a client keeps its device if the engine changes. */
export function writePushReply(
  { remote, profile, pushes }: OpenVpnSpec,
  negotiated: NegotiatedOptions,
  instance: Buffer,
): string {
  const { cipher, peerId, isStockClient, usesTlsCrypt, acceptsMtu, peerInstance } = negotiated;
  return [
    "PUSH_REPLY",
    ...pushes.forAny,
    ...(isStockClient ? pushes.forStock : []),
    `ifconfig ${remote.vpnIp} ${vpnNetmask}`,
    `peer-id ${peerId}`,
    `cipher ${cipher}`,
    `protocol-flags cc-exit tls-ekm${usesTlsCrypt ? " dyn-tls-crypt" : ""}`,
    ...(acceptsMtu ? [`tun-mtu ${profile.mtu}`] : []),
    ...(peerInstance ? [multipathOffers.Server + instance.toString("hex")] : []),
  ].join();
}

/** Reads the cipher, the peer id and the multipath offer from the options of a whole PUSH_REPLY. All other pushed options are ignored. */
export function readPushReply(options: readonly string[]): NegotiatedOptions | Unsupported {
  const flags = valueAfter(options, "protocol-flags ")?.split(" ") ?? [];
  const peerId = Number(/^\d{1,8}$/.exec(valueAfter(options, "peer-id ") ?? "")?.[0] ?? Infinity);
  if (!flags.includes("tls-ekm") || peerId >= 2 ** 24) return { unsupported: tooOld };
  const cipher = ciphers.find((name) => name === valueAfter(options, "cipher ")?.toUpperCase());
  const peerInstance = instanceAfter(options, multipathOffers.Server);
  return cipher ? { cipher, peerId, peerInstance } : { unsupported: "the server chose no AEAD cipher" };
}
