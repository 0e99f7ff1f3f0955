import type { X509Certificate } from "node:crypto";
import type { Outcome } from "../../native/errors/problem.ts";
import { parseCertificates, parsePrivateKey } from "../../native/parsing/pem.ts";
import { readOnce, type Resource } from "../../native/parsing/resource.ts";
import { commonName, formatStaticKey, parseStaticKey } from "./key-material.ts";
import { parseOpenVpnText, type OpenVpnText } from "./openvpn-text.ts";
import { revocationIdOf } from "./revocation.ts";
import { SecretReader } from "./secret-reader.ts";
import { readUpstreamPushes, type UpstreamPushes } from "./upstream-pushes.ts";

export const digests = ["SHA1", "SHA256", "SHA384", "SHA512"] as const;

/** The keys and parameters that an OpenVPN tunnel takes from its Secret. Never log it or return it from the API. */
export interface OpenVpnProfile {
  type: "OpenVPN";
  ca: string;
  certificate: string;
  privateKey: string;
  tlsAuthKey: string;
  keyDirection?: 0 | 1;
  digest: (typeof digests)[number];
  mtu: number;
  commonName?: string;
  validFromMs: number;
  validUntilMs: number;
  /** A hash of the Secret's revocation mark, if it has one. It is not part of the keys, and a keyring removes it. */
  revocationId?: string;
  /** Not part of the keys either. */
  upstreamPushes?: UpstreamPushes;
}

const configKey = "ovpnConfigFile";
/**
 * For each inline block, the Secret's key that can hold it instead. Upstream uses these keys for a server, and inline
 * blocks for a client.
 */
const materialKeys = {
  ca: "pkiCACertFile",
  cert: "pkiIssuedCertFile",
  key: "pkiPrivateKeyFile",
  "tls-auth": "pkiTAKeyFile",
} as const;
const upstreamMtu = 1300;

function openVpnText(reader: SecretReader, key: string, required: boolean): OpenVpnText {
  const parsed = parseOpenVpnText(reader.text(key, required) ?? "");
  for (const { refused, line, message } of parsed.faults.slice(0, 10)) {
    reader.refuse(key, `line ${line}: ${message}`, refused ? "directive-refused" : "secret-invalid");
  }
  return parsed;
}

function readParameters(
  reader: SecretReader,
  { directives }: OpenVpnText,
): Pick<OpenVpnProfile, "digest" | "mtu" | "keyDirection"> {
  const pick = <Value>(
    name: string,
    place: number,
    expected: string,
    parse: (word: string) => Value | undefined,
  ): Value | undefined => {
    const directive = directives.findLast((candidate) => candidate.name === name);
    const word = directive?.args[place];
    const value = word === undefined ? undefined : parse(word);
    if (word !== undefined && value === undefined)
      reader.refuse(configKey, `line ${directive?.line ?? 0}: ${name}: expected ${expected}.`);
    return value;
  };
  const direction = (word: string): 0 | 1 | undefined => ([0, 1] as const).find((value) => String(value) === word);
  const mtu = (word: string): number | undefined =>
    /^\d+$/.test(word) && +word >= 576 && +word <= 9000 ? +word : undefined;
  return {
    // SHA1 is OpenVPN's default, and is sound as an HMAC.
    digest:
      pick("auth", 0, `one of ${digests.join(", ")}`, (word) => digests.find((name) => name === word.toUpperCase())) ??
      "SHA1",
    mtu: pick("tun-mtu", 0, "a number from 576 to 9000", mtu) ?? upstreamMtu,
    keyDirection:
      pick("key-direction", 0, "0 or 1", direction) ?? pick("tls-auth", 1, "a direction of 0 or 1", direction),
  };
}

function isIssuedBy(certificate: X509Certificate, issuers: readonly X509Certificate[]): boolean {
  return issuers.some((issuer) => certificate.checkIssued(issuer) && certificate.verify(issuer.publicKey));
}

function parseProfile(secret: Resource): Outcome<OpenVpnProfile> {
  const reader = new SecretReader(secret);
  const config = openVpnText(reader, configKey, true);
  // We build the server's routes from the gateway's subnet, so the ccd file is only checked.
  openVpnText(reader, "ccdFile", false);
  const parameters = readParameters(reader, config);
  if (reader.problems.length > 0) return { problems: reader.problems };

  const keyOf = (block: keyof typeof materialKeys): string =>
    config.blocks.size > 0 ? configKey : materialKeys[block];
  const material = <Value>(
    block: keyof typeof materialKeys,
    expected: string,
    parse: (text: string) => Value | undefined,
  ): Value | undefined => {
    const text = config.blocks.get(block) ?? reader.text(materialKeys[block], config.blocks.size === 0);
    const value = text === undefined ? undefined : parse(text);
    if (value === undefined && config.blocks.size > 0)
      reader.refuse(configKey, `expected ${expected} in a <${block}> block.`);
    else if (value === undefined && text !== undefined) reader.refuse(materialKeys[block], `expected ${expected}.`);
    return value;
  };
  const authorities = material("ca", "a PEM certificate", parseCertificates);
  const chain = material("cert", "a PEM certificate", parseCertificates);
  const privateKey = material("key", "a PEM private key with no passphrase", parsePrivateKey);
  const tlsAuthKey = material("tls-auth", "a 2048-bit OpenVPN static key", parseStaticKey);
  if (!authorities || !chain || !privateKey || !tlsAuthKey) return { problems: reader.problems };

  const [certificate, ...intermediates] = chain;
  const remedy = "Make the pair's Secrets again.";
  if (!certificate.checkPrivateKey(privateKey))
    reader.refuse(keyOf("key"), `the private key is not the certificate's. ${remedy}`);
  if (!isIssuedBy(certificate, [...authorities, ...intermediates]))
    reader.refuse(keyOf("cert"), `the CA did not issue the certificate. ${remedy}`);
  if (reader.problems.length > 0) return { problems: reader.problems };
  const profile: OpenVpnProfile = {
    type: "OpenVPN",
    ...parameters,
    ca: authorities.join(""),
    certificate: chain.join(""),
    privateKey: privateKey.export({ type: "pkcs8", format: "pem" }).toString(),
    tlsAuthKey: formatStaticKey(tlsAuthKey),
    commonName: commonName(certificate),
    validFromMs: Date.parse(certificate.validFrom),
    validUntilMs: Math.min(...[certificate, ...authorities].map(({ validTo }) => Date.parse(validTo))),
    revocationId: revocationIdOf(secret.body),
    upstreamPushes: readUpstreamPushes(config),
  };
  return { value: profile, problems: [] };
}

/**
 * Parses and checks a gateway's Secret: its directives, that the private key fits the certificate, and that the CA
 * issued the certificate. Returns the profile, or the problems that refuse it. Validity dates are not checked here.
 */
export const readOpenVpnProfile = readOnce(parseProfile);

/** Whether the Secret is meant for OpenVPN, though it may be unsound. */
export function hasOpenVpnFiles(secret: Resource): boolean {
  return new SecretReader(secret).has(configKey);
}
