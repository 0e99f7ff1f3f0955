// Parses the OpenVPN configuration in a Secret. It is untrusted, as any worker cluster can write to the hub, so it is
// only read and never given to OpenVPN.
import { didYouMean } from "../../native/parsing/near-miss.ts";

export interface Directive {
  name: string;
  args: string[];
  line: number;
}

export interface OpenVpnText {
  directives: Directive[];
  /** Inline `<name>` blocks. */
  blocks: Map<string, string>;
  faults: { refused: boolean; line: number; message: string }[];
}

/**
 * The directives that a Secret may hold. We take a value from some, and our own configuration replaces the others. File
 * paths in them are never opened.
 */
const knownDirectives = `
  auth tun-mtu key-direction tls-auth ca cert key dh
  client tls-client pull server tls-server mode nobind dev dev-type proto port lport rport remote resolv-retry float
  remote-cert-tls verify-x509-name tls-version-min auth-nocache reneg-sec cipher data-ciphers data-ciphers-fallback
  ncp-ciphers user group persist-key persist-tun keepalive ping ping-restart explicit-exit-notify verb mute
  mute-replay-warnings txqueuelen sndbuf rcvbuf fast-io mssfix topology client-to-client ccd-exclusive
  client-config-dir push iroute ifconfig-push`
  .trim()
  .split(/\s+/);

const knownBlocks = ["ca", "cert", "key", "dh", "tls-auth"];

/** Whether a word may be quoted in a message. A line of a key that is outside its block must never be quoted. */
function isSafeToQuote(word: string): boolean {
  return /^[a-z][a-z\d-]{0,30}$/.test(word) && !/^[\da-f]{8,}$/.test(word);
}

function refusalOf(word: string, known: readonly string[], line: number): OpenVpnText["faults"][number] {
  if (!isSafeToQuote(word)) return { refused: false, line, message: "expected an OpenVPN directive." };
  const reason = "a Secret may hold only keys and known tunnel parameters. Remove it.";
  return { refused: true, line, message: `the directive "${word}" is refused: ${reason}${didYouMean(word, known)}` };
}

/**
 * Splits an OpenVPN configuration into directives and inline blocks. Unknown ones, and a block that is not closed, are
 * returned as `faults`.
 */
export function parseOpenVpnText(text: string): OpenVpnText {
  const result: OpenVpnText = { directives: [], blocks: new Map(), faults: [] };
  let block: { name: string; line: number; content: string[] } | undefined;
  for (const [index, written] of text.split(/\r\n|\r|\n/).entries()) {
    const content = written.trim();
    const line = index + 1;
    if (block) {
      if (content !== `</${block.name}>`) {
        block.content.push(content);
        continue;
      }
      result.blocks.set(block.name, block.content.join("\n"));
      block = undefined;
      continue;
    }
    if (content === "" || /^[#;]/.test(content)) continue;

    const opened = /^<([^/].*)>$/.exec(content)?.[1];
    const [first = "", ...args] = content
      .split(/\s[#;]/, 1)
      .join()
      .split(/\s+/)
      .map((word) => word.replace(/^["']|["']$/g, ""));
    const name = opened ?? first.replace(/^--/, "");
    const known = opened === undefined ? knownDirectives : knownBlocks;
    if (!known.includes(name)) result.faults.push(refusalOf(name, known, line));
    else if (opened === undefined) result.directives.push({ name, args, line });
    if (opened !== undefined) block = { name, line, content: [] };
  }
  if (block) result.faults.push({ refused: false, line: block.line, message: "this block is never closed." });
  return result;
}
