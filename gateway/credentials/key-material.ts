// Everything here is parsed and written out again, so that no byte of a Secret reaches OpenVPN as it came.
import type { X509Certificate } from "node:crypto";
import { pemBlocks } from "../../native/parsing/pem.ts";

const staticKeyLabel = "OpenVPN Static key V1";
export const staticKeyBytes = 256;

export function parseStaticKey(text: string): Buffer | undefined {
  const digits = pemBlocks(text, staticKeyLabel)[0]?.replace(/-----[^-]+-----|\s/g, "") ?? "";
  return digits.length === staticKeyBytes * 2 && /^[\da-f]+$/i.test(digits) ? Buffer.from(digits, "hex") : undefined;
}

export function formatStaticKey(key: Buffer): string {
  return `-----BEGIN ${staticKeyLabel}-----\n${key.toString("hex").replace(/.{32}/g, "$&\n")}-----END ${staticKeyLabel}-----\n`;
}

export function commonName(certificate: X509Certificate): string | undefined {
  return /^CN=(.*)$/m.exec(certificate.subject)?.[1];
}
