import { parseAddress, type Address } from "../../../native/values/address.ts";

/** What OpenVPN tells us, on its management socket or in its log. */
export type Notice =
  | { type: "hold" | "client-described" }
  | { type: "state"; state: string }
  | { type: "client-program"; name: string }
  | { type: "client-asks"; clientId: number; keyId: number; isNew: boolean }
  | { type: "client-established" | "client-gone"; clientId: number }
  | { type: "bytes"; received: number; sent: number }
  | { type: "cipher"; cipher: string }
  | { type: "reached-at"; address: Address }
  | { type: "reached-from"; port: number }
  | { type: "trouble"; text: string };

export function parseManagementLine(line: string): Notice | undefined {
  const [, topic, rest = ""] = /^>([A-Z_]+):(.*)$/.exec(line) ?? [];
  const fields = rest.split(",");
  const number = (index: number): number => Number(/^\d{1,15}$/.exec(fields.at(index) ?? "")?.[0] ?? 0);
  switch (topic === "CLIENT" ? fields[0] : topic) {
    case "HOLD":
      return { type: "hold" };
    case "STATE":
      return { type: "state", state: fields[1] ?? "" };
    case "ENV": {
      const name = /^ENV,IV_GUI_VER=(.*)/.exec(rest)?.[1];
      if (name !== undefined) return { type: "client-program", name };
      return rest === "ENV,END" ? { type: "client-described" } : undefined;
    }
    case "CONNECT":
    case "REAUTH":
      return { type: "client-asks", clientId: number(1), keyId: number(2), isNew: fields[0] === "CONNECT" };
    case "ESTABLISHED":
      return { type: "client-established", clientId: number(1) };
    case "DISCONNECT":
      return { type: "client-gone", clientId: number(1) };
    case "BYTECOUNT":
    case "BYTECOUNT_CLI":
      return { type: "bytes", received: number(-2), sent: number(-1) };
    default:
      return undefined;
  }
}

/** OpenVPN writes none so long, and the patterns below would backtrack on one. */
const longestLine = 2048;

const trouble =
  /VERIFY \S* ?ERROR|Options error|Socket bind failed|Cannot |\bERROR:|HMAC authentication failed|AUTH_FAILED|negotiate cipher/;

/** The management socket has no word for the cipher, the dialled address or why a handshake failed. */
export function parseLogLine(whole: string): Notice | undefined {
  const line = whole.slice(0, longestLine);
  // The push reply names it as soon as the client is in; the other line may come a moment later.
  const cipher = /(?:PUSH_REPLY,.*,cipher |Data Channel: [Cc]ipher ')([\w-]+)/.exec(line)?.[1];
  if (cipher) return { type: "cipher", cipher };
  const via = /(?:Peer Connection Initiated|peer \d+ .* floated) .*\(via \[AF_INET\]([\d.]+)/.exec(line)?.[1];
  const address = parseAddress(via ?? "");
  if (address) return { type: "reached-at", address };
  const port = /Peer Connection Initiated with \[AF_INET\][\d.]+:(\d+)$/.exec(line)?.[1];
  if (port) return { type: "reached-from", port: Number(port) };
  return trouble.test(line) ? { type: "trouble", text: line.replace(/\p{Cc}/gu, " ").slice(0, 200) } : undefined;
}
