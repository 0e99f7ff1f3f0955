// What the two ends agree on: the client's offer in its peer info, and the server's answer in its push reply.
import type { TunnelSpec } from "../engine.ts";
import { ciphers, clientName, vpnNetmask } from "../protocol.ts";

/** Bits of IV_PROTO. */
const features = {
  dataV2: 1 << 1,
  pushUnasked: 1 << 2,
  keyExport: 1 << 3,
  exitNotice: 1 << 7,
  tlsCrypt: 1 << 9,
} as const;
const needed = features.dataV2 | features.keyExport | features.exitNotice;
const tooOld = "the peer is older than OpenVPN 2.6";

export interface Terms {
  cipher: string;
  peerId: number;
  /** It is pinged each second. */
  isStockClient?: boolean;
  /** Renegotiations go under dynamic tls-crypt. */
  usesTlsCrypt?: boolean;
  /** The client takes a pushed `tun-mtu`. */
  takesMtu?: boolean;
}

/** Why only stock OpenVPN can serve this peer. */
export interface Unsupported {
  unsupported: string;
}

export const clientOffer = [
  "IV_PLAT=linux",
  `IV_PROTO=${needed | features.pushUnasked}`,
  `IV_CIPHERS=${ciphers.join(":")}`,
  `IV_GUI_VER=${clientName}`,
  "",
].join("\n");

function valueIn(lines: readonly string[], start: string): string | undefined {
  return lines.find((line) => line.startsWith(start))?.slice(start.length);
}

export function answerOffer(peerInfo: string): Terms | Unsupported {
  const lines = peerInfo.split("\n");
  const supported = Number(valueIn(lines, "IV_PROTO="));
  if ((supported & needed) !== needed) return { unsupported: tooOld };
  const offered = valueIn(lines, "IV_CIPHERS=")?.toUpperCase().split(":");
  const cipher = ciphers.find((name) => offered?.includes(name));
  if (!cipher) return { unsupported: "the peer offers no AEAD cipher" };
  return {
    cipher,
    peerId: 0,
    isStockClient: valueIn(lines, "IV_GUI_VER=") !== clientName,
    usesTlsCrypt: (supported & features.tlsCrypt) !== 0,
    takesMtu: Number(valueIn(lines, "IV_MTU=")) > 0,
  };
}

/** Word for word what OpenVPN 2.6 writes, so that a client keeps its device when the engine changes. */
export function writePushReply({ remote, profile, pushes }: TunnelSpec, terms: Terms): string {
  const { cipher, peerId, isStockClient, usesTlsCrypt, takesMtu } = terms;
  return [
    "PUSH_REPLY",
    ...pushes.forAny,
    ...(isStockClient ? pushes.forStock : []),
    `ifconfig ${remote.vpnIp} ${vpnNetmask}`,
    `peer-id ${peerId}`,
    `cipher ${cipher}`,
    `protocol-flags cc-exit tls-ekm${usesTlsCrypt ? " dyn-tls-crypt" : ""}`,
    ...(takesMtu ? [`tun-mtu ${profile.mtu}`] : []),
  ].join();
}

/** Takes the options of all of its parts. Whatever else a server pushes is ignored. */
export function readPushReply(options: readonly string[]): Terms | Unsupported {
  const flags = valueIn(options, "protocol-flags ")?.split(" ") ?? [];
  const peerId = Number(/^\d{1,8}$/.exec(valueIn(options, "peer-id ") ?? "")?.[0] ?? Infinity);
  if (!flags.includes("tls-ekm") || peerId >= 2 ** 24) return { unsupported: tooOld };
  const cipher = ciphers.find((name) => name === valueIn(options, "cipher ")?.toUpperCase());
  return cipher ? { cipher, peerId } : { unsupported: "the server chose no AEAD cipher" };
}
