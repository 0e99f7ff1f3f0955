import { parseAddress, type Address } from "../../../native/net/address.ts";

/** An event from OpenVPN, parsed from its management interface or its log. */
export type Notice =
  | { type: "hold" | "client-may-be-gone" | "list-start" | "list-end" | "client-described" }
  | { type: "client-program"; name: string }
  | { type: "floated"; address: Address; port: number }
  | { type: "state"; state: string }
  | { type: "client-established" | "client-listed"; clientId: number }
  | { type: "bytes"; received: number; sent: number }
  | { type: "cipher"; cipher: string }
  | { type: "reached-at"; address: Address }
  | { type: "reached-from"; port: number }
  | { type: "error"; text: string };

/** Parses one line of the answer to `status 2`. */
function parseStatusLine(line: string): Notice | undefined {
  if (line.startsWith("TITLE,")) return { type: "list-start" };
  if (line.startsWith("GLOBAL_STATS,")) return { type: "list-end" };
  const clientId = /^CLIENT_LIST,(?:[^,]*,){9}(\d{1,15}),/.exec(line)?.[1];
  return clientId === undefined ? undefined : { type: "client-listed", clientId: Number(clientId) };
}

/** Returns the text of a `>LOG:` notification, or undefined for any other line. */
export function logLineIn(line: string): string | undefined {
  return /^>LOG:\d*,\w*,(.*)/s.exec(line)?.[1];
}

/** Parses a line from the management interface. Returns undefined for one that we do not use. */
export function parseManagementLine(line: string): Notice | undefined {
  if (!line.startsWith(">")) return parseStatusLine(line);
  const [, topic, rest = ""] = /^>([A-Z_]+):(.*)$/.exec(line) ?? [];
  const fields = rest.split(",");
  const number = (index: number): number => Number(/^\d{1,15}$/.exec(fields.at(index) ?? "")?.[0] ?? 0);
  switch (topic === "CLIENT" ? fields[0] : topic) {
    case "HOLD":
      return { type: "hold" };
    case "STATE":
      return { type: "state", state: fields[1] ?? "" };
    case "ESTABLISHED":
      return { type: "client-established", clientId: number(1) };
    case "ENV": {
      const name = /^ENV,IV_GUI_VER=(.*)/.exec(rest)?.[1];
      if (name !== undefined) return { type: "client-program", name };
      return rest === "ENV,END" ? { type: "client-described" } : undefined;
    }
    case "BYTECOUNT":
    case "BYTECOUNT_CLI":
      return { type: "bytes", received: number(-2), sent: number(-1) };
    default:
      return undefined;
  }
}

/** Longer lines are cut, because the patterns below would backtrack on them. OpenVPN's own are shorter. */
const maxLineLength = 2048;

const errorPattern =
  /VERIFY \S* ?ERROR|Options error(?!: Please correct)|Socket bind failed|Cannot |\bERROR:|HMAC authentication failed|AUTH_FAILED|negotiate cipher|Failed running command/;

/** Parses what only the log tells: the cipher, the address that a client dialled, a client's exit, and handshake errors. */
export function parseLogLine(whole: string): Notice | undefined {
  const line = whole.slice(0, maxLineLength);
  // The push reply has the cipher as soon as the client connects. The "Data Channel" line may come later.
  const cipher = /(?:PUSH_REPLY,.*,cipher |Data Channel: [Cc]ipher ')([\w-]+)/.exec(line)?.[1];
  if (cipher) return { type: "cipher", cipher };
  const via = /Peer Connection Initiated .*\(via \[AF_INET\]([\d.]+)/.exec(line)?.[1];
  const address = parseAddress(via ?? "");
  if (address) return { type: "reached-at", address };
  const port = /Peer Connection Initiated with \[AF_INET\][\d.]+:(\d+)$/.exec(line)?.[1];
  if (port) return { type: "reached-from", port: Number(port) };
  const [, host = "", floatedPort] = /peer \d+ \(.*\) floated from \S+ to \S*?([\d.]+):(\d+)/.exec(line) ?? [];
  const floatedTo = parseAddress(host);
  if (floatedTo) return { type: "floated", address: floatedTo, port: Number(floatedPort) };
  if (/client-instance (exiting|restarting)/.test(line)) return { type: "client-may-be-gone" };
  return errorPattern.test(line) ? { type: "error", text: line.replace(/\p{Cc}/gu, " ").slice(0, 200) } : undefined;
}
