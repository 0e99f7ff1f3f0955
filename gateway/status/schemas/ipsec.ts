import * as z from "zod";
import { faults, type Fault } from "../../ipsec/faults.ts";
import { count } from "./parts.ts";

const texts = z.array(z.string());

const peer = z.object({
  identity: z.string().describe("As the peer has proved it."),
  address: z.string().optional(),
  localAddress: z.string().optional(),
  wan: z.string().optional().describe("The device that has `localAddress`."),
  mobike: z.boolean().describe("It can change WAN without a new handshake."),
  natTraversal: z.boolean().describe("ESP is sent inside UDP."),
  virtualAddresses: texts.describe("Those that it has been given from the pool."),
});

const connection = z.object({
  name: z.string(),
  up: z.boolean(),
  cipher: z.string().optional(),
  localSubnets: texts.describe("As agreed while it is up, and else as configured."),
  remoteSubnets: texts,
  narrowedSubnets: texts.describe("The configured ones that the peer has not taken whole."),
});

export const ipsecTunnelStatus = z.object({
  object: z.string().describe("`IpsecSite/NAME` or `IpsecHost/NAME`."),
  name: z.string(),
  namespace: z.string().optional(),
  remote: z.string().optional().describe("Absent if it takes calls from anywhere, or is refused and names no peer."),
  device: z.string().optional().describe("Where its clear packets enter and leave. A refused one has none."),
  dials: z.boolean().describe("This site begins some connection, at once or on demand."),
  state: z
    .enum(["up", "degraded", "connecting", "waiting", "down", "standby"])
    .describe("`degraded`: some connections fail. `waiting`: for the peer to dial, or for traffic."),
  fault: z
    .enum(Object.keys(faults) as Fault[])
    .optional()
    .describe("The last failure, until it is up."),
  reason: z.string().optional().describe("That in words, with what to check."),
  virtualAddresses: texts.describe("Those that the peer has given to this site."),
  peerCount: count,
  peers: z.array(peer).describe("Up to 20."),
  connections: z.array(connection),
  receivedBytes: count.describe("Of clear text, since the daemon has had the tunnel."),
  sentBytes: count,
});

export const ipsecStatus = z.object({
  esp: z.enum(["kernel", "userspace"]).optional().describe("Where packets are encrypted."),
  limits: z.string().optional().describe("What user space cannot do."),
  running: z.boolean().describe("Whether strongSwan runs."),
  version: z.string().optional().describe("strongSwan's."),
  restarts: count.describe("How often it has ended by itself."),
  tunnels: z.array(ipsecTunnelStatus),
});
