import type { IpsecTunnelStatus, Status } from "../status/types.ts";
import { counted, joinSections, table, type Cell } from "./output.ts";
import { paragraph, type TextStyle, type Tone } from "./terminal.ts";

const tones: Record<IpsecTunnelStatus["state"], Tone> = {
  up: "good",
  degraded: "doubtful",
  connecting: "doubtful",
  waiting: "faint",
  standby: "faint",
  down: "bad",
};

function tunnelRows({ name, remote, state, peerCount, peers, connections }: IpsecTunnelStatus): Cell[][] {
  const [peer] = peers;
  const to =
    peerCount > 1 ? counted(peerCount, "peer") : (peer?.address ?? remote ?? (connections.length > 0 ? "anyone" : ""));
  const own: Cell[] = [name, to, { text: state, tone: tones[state] }, peer?.wan];
  if (connections.length === 0) return [own];
  return connections.map(({ name: connection, up, localSubnets, remoteSubnets, cipher }, index) => [
    ...own.map((cell) => (index === 0 ? cell : "")),
    `${connection}: ${up ? "up" : "down"}`,
    localSubnets.join(" "),
    remoteSubnets.join(" "),
    cipher,
  ]);
}

/** The IPsec tunnels, with what no problem tells: why a caller failed, and that ESP is in user space. */
export function ipsecTable({ ipsec }: Status, style: TextStyle): string {
  if (!ipsec) return "";
  const heads = ["IPSEC", "TO", "STATE", "WAN", "CONNECTION", "LOCAL", "REMOTE", "CIPHER"];
  const notes = [
    ...ipsec.tunnels.flatMap(({ name, state, reason }) =>
      state === "waiting" && reason ? `The last call to ${name} failed: ${reason}.` : [],
    ),
    ...(ipsec.limits
      ? [`This kernel lacks ESP or XFRM interfaces, so IPsec runs in user space: ${ipsec.limits}.`]
      : []),
  ];
  return joinSections([
    table(heads, ipsec.tunnels.flatMap(tunnelRows), style),
    notes.map((note) => paragraph("", note, style)).join("\n"),
  ]);
}
