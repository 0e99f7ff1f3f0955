// Everything here is parsed and written out again, so that no byte of a Secret reaches OpenVPN as it came.
import { createPrivateKey, X509Certificate, type KeyObject } from "node:crypto";

function pemBlocks(text: string, label: string): string[] {
  const pattern = new RegExp(`-----BEGIN (${label})-----[^-]*-----END \\1-----`, "g");
  return text.match(pattern) ?? [];
}

/**
 * Returns the PEM certificates in `text`, or undefined if there is none or one is invalid. Text around them, such as
 * the dump that Easy-RSA writes, is skipped.
 */
export function parseCertificates(text: string): [X509Certificate, ...X509Certificate[]] | undefined {
  try {
    const [first, ...rest] = pemBlocks(text, "CERTIFICATE").map((pem) => new X509Certificate(pem));
    return first && [first, ...rest];
  } catch {
    return undefined;
  }
}

export function parsePrivateKey(text: string): KeyObject | undefined {
  try {
    const [pem] = pemBlocks(text, "(?:RSA |EC )?PRIVATE KEY");
    return pem === undefined ? undefined : createPrivateKey(pem);
  } catch {
    return undefined;
  }
}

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
