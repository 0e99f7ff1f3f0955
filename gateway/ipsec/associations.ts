// Reads charon's list of security associations (SAs).
import { parseAddress, type Address } from "../../native/net/address.ts";
import { listIn, sectionIn, sectionsOf, textIn, type Section } from "./vici-message.ts";
import type { Vici } from "./vici.ts";

export interface ChildSa {
  id: string;
  name: string;
  isInstalled: boolean;
  /** Such as `AES_GCM_16-256`. */
  cipher: string;
  localSelectors: string[];
  remoteSelectors: string[];
  receivedBytes: number;
  sentBytes: number;
}

export interface IkeSa {
  id: string;
  /** The tunnel's id. */
  tunnel: string;
  state: "connecting" | "established" | "ending";
  isInitiator: boolean;
  /** A child SA is being asked for, as a new one or in a rekeying. */
  isCreatingChild: boolean;
  localAddress?: Address;
  peerAddress?: Address;
  peerId: string;
  /** One end is behind NAT, or pretends to be. */
  isNatted: boolean;
  virtualAddresses: Address[];
  peerVirtualAddresses: Address[];
  children: ChildSa[];
}

const ikeStates: Partial<Record<string, IkeSa["state"]>> = {
  CREATED: "connecting",
  CONNECTING: "connecting",
  ESTABLISHED: "established",
  REKEYING: "established",
};
const childTasks = ["CHILD_CREATE", "CHILD_REKEY"];
const installedStates = ["INSTALLED", "UPDATING", "REKEYING", "REKEYED"];

function readChild(child: Section): ChildSa {
  const text = (key: string): string => textIn(child, key) ?? "";
  const encryption = [text("encr-alg"), text("encr-keysize")].filter(Boolean).join("-");
  return {
    id: text("uniqueid"),
    name: text("name"),
    isInstalled: installedStates.includes(text("state")),
    cipher: [encryption, text("integ-alg"), text("dh-group")].filter(Boolean).join("/"),
    localSelectors: listIn(child, "local-ts"),
    remoteSelectors: listIn(child, "remote-ts"),
    receivedBytes: Number(text("bytes-in")),
    sentBytes: Number(text("bytes-out")),
  };
}

function readIkeSa([tunnel, sa]: [string, Section]): IkeSa {
  const text = (key: string): string => textIn(sa, key) ?? "";
  const addresses = (key: string): Address[] => listIn(sa, key).flatMap((item) => parseAddress(item) ?? []);
  return {
    id: text("uniqueid"),
    tunnel,
    state: ikeStates[text("state")] ?? "ending",
    isInitiator: text("initiator") === "yes",
    isCreatingChild: [...listIn(sa, "tasks-queued"), ...listIn(sa, "tasks-active")].some((task) =>
      childTasks.includes(task),
    ),
    localAddress: parseAddress(text("local-host")),
    peerAddress: parseAddress(text("remote-host")),
    peerId: text("remote-id"),
    isNatted: text("nat-any") === "yes",
    virtualAddresses: addresses("local-vips"),
    peerVirtualAddresses: addresses("remote-vips"),
    children: sectionsOf(sectionIn(sa, "child-sas")).map(([, child]) => readChild(child)),
  };
}

/** Returns the SAs of one tunnel, or of all. */
export async function listSas(vici: Vici, tunnel?: string): Promise<IkeSa[]> {
  return (await vici.list("list-sas", "list-sa", { ike: tunnel })).flatMap(sectionsOf).map(readIkeSa);
}
