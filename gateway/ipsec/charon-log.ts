import { parseAddress, type Address } from "../../native/net/address.ts";
import { faultIn, type Fault } from "./faults.ts";

/** What a line of charon's log tells about a tunnel. */
export type Notice =
  | { type: "fault"; fault: Fault; tunnel: string }
  /** A caller has failed before charon knew which tunnel it wants. */
  | { type: "caller-fault"; fault: Fault; caller: Address }
  | { type: "mobike"; tunnel: string; sa: string };

export interface LogLine {
  text: string;
  /** The id of the IKE SA that it is about, and that SA's tunnel once charon knows it. */
  sa?: string;
  tunnel?: string;
}

/** Reads a line such as `07[IKE] <site-office|3> peer supports MOBIKE`. One of another form is all text. */
export function parseLogLine(line: string): LogLine {
  const [prefix = "", tunnel, sa] = /^\d+\[\w+\] (?:<(?:([\w.-]+)\|)?(\d+)> )?/.exec(line) ?? [];
  return { text: line.slice(prefix.length), sa, tunnel };
}

/** Anyone can call, so only the latest are kept. */
const keptCallers = 256;

/** Reads the log of one run of charon. */
export class CharonLog {
  /** By the id of the IKE SA. */
  private readonly callers = new Map<string, Address>();

  read({ text: line, tunnel, sa }: LogLine): Notice | undefined {
    if (sa === undefined) return undefined;
    if (tunnel !== undefined && line === "peer supports MOBIKE") return { type: "mobike", tunnel, sa };
    this.noteCaller(sa, line);
    const fault = faultIn(line);
    if (fault && tunnel !== undefined) return { type: "fault", fault, tunnel };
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
