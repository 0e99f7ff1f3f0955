import { parseAddress, type Address } from "../../native/net/address.ts";
import { faultIn, type Fault } from "./faults.ts";
import { textIn, type Section } from "./vici-message.ts";

/** What a line of charon's log tells about a tunnel. */
export type Notice =
  | { type: "fault"; fault: Fault; tunnel: string }
  /** A caller has failed before charon knew which tunnel it wants. */
  | { type: "caller-fault"; fault: Fault; caller: Address }
  | { type: "mobike"; tunnel: string; sa: string };

const unnamed = "(unnamed)";
/** Anyone can call, so only the latest are kept. */
const keptCallers = 256;

/** Reads the `log` events of one run of charon. */
export class CharonLog {
  /** By the id of the IKE SA. */
  private readonly callers = new Map<string, Address>();

  read(event: Section): Notice | undefined {
    const [line = "", tunnel, sa] = ["msg", "ikesa-name", "ikesa-uniqueid"].map((key) => textIn(event, key));
    if (tunnel === undefined || sa === undefined) return undefined;
    if (line === "peer supports MOBIKE") return { type: "mobike", tunnel, sa };
    this.noteCaller(sa, line);
    const fault = faultIn(line);
    if (fault && tunnel !== unnamed) return { type: "fault", fault, tunnel };
    const caller = this.callers.get(sa);
    return fault && caller && { type: "caller-fault", fault, caller };
  }

  private noteCaller(sa: string, line: string): void {
    const caller = parseAddress(/^(\S+) is initiating an IKE_SA$/.exec(line)?.[1] ?? "");
    if (caller) this.callers.set(sa, caller);
    const [oldest] = this.callers.keys();
    if (oldest !== undefined && this.callers.size > keptCallers) this.callers.delete(oldest);
  }
}
