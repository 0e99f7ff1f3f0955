import { createPrivateKey, X509Certificate, type KeyObject } from "node:crypto";

export function pemBlocks(text: string, label: string): string[] {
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
