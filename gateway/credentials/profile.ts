import type { X509Certificate } from "node:crypto";
import * as z from "zod";
import type { Outcome, Problem, ProblemCode } from "../../native/errors/problem.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { decode } from "../../native/parsing/decode.ts";
import { nearMiss } from "../../native/parsing/near-miss.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import { parseCertificates, parsePrivateKey } from "../../native/parsing/pem.ts";
import { readOnce, type Resource } from "../../native/parsing/resource.ts";
import { commonName, formatStaticKey, parseStaticKey } from "./key-material.ts";
import { parseOpenVpnText, type OpenVpnText } from "./openvpn-text.ts";
import { revocationIdOf } from "./revocation.ts";
import { readUpstreamPushes, type UpstreamPushes } from "./upstream-pushes.ts";

export type Role = "Server" | "Client";

export const digests = ["SHA1", "SHA256", "SHA384", "SHA512"] as const;

/** The keys and parameters that a tunnel takes from its Secret. Never log it or return it from the API. */
export interface Profile {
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

// The values are checked by hand below: a schema's messages quote what they were given.
const secretSchema = z.looseObject({ data: z.unknown().optional(), stringData: z.unknown().optional() });

/** Reads a Secret's values from `stringData` or `data`, and collects problems that never quote a value. */
class SecretReader {
  readonly problems: Problem[] = [];
  private readonly sections: [name: string, entries: Record<string, unknown>][];

  constructor(private readonly secret: Resource) {
    const { data, stringData } = decode(secretSchema, secret.body, secret.origin, "warn").value ?? {};
    this.sections = [
      ["stringData", isMapping(stringData) ? stringData : {}],
      ["data", isMapping(data) ? data : {}],
    ];
  }

  refuse(key: string, message: string, code: ProblemCode = "secret-invalid"): void {
    this.problems.push(problemAt(code, this.secret.origin, [this.find(key)?.section ?? "data", key], message));
  }

  text(key: string, required: boolean): string | undefined {
    const found = this.find(key);
    if (!found) {
      const misspelt = nearMiss(
        key,
        this.sections.flatMap(([, entries]) => Object.keys(entries)),
      );
      if (required) this.refuse(key, `this key is missing.${misspelt ? ` Is "${misspelt}" a slip for it?` : ""}`);
      return undefined;
    }
    const { section, value } = found;
    if (typeof value === "string" && section === "stringData") return value;
    if (typeof value === "string" && /^[\w+/]*=*$/.test(value.replace(/\s+/g, ""))) {
      return new TextDecoder().decode(Buffer.from(value, "base64"));
    }
    this.refuse(key, section === "data" ? "expected base64. Plain text goes under stringData." : "expected text.");
    return undefined;
  }

  openVpnText(key: string, required: boolean): OpenVpnText {
    const parsed = parseOpenVpnText(this.text(key, required) ?? "");
    for (const { refused, line, message } of parsed.faults.slice(0, 10)) {
      this.refuse(key, `line ${line}: ${message}`, refused ? "directive-refused" : "secret-invalid");
    }
    return parsed;
  }

  private find(key: string): { section: string; value: unknown } | undefined {
    for (const [section, entries] of this.sections) {
      const written = Object.keys(entries).find((name) => name.toLowerCase() === key.toLowerCase());
      if (written !== undefined) return { section, value: entries[written] };
    }
    return undefined;
  }
}

function readParameters(
  reader: SecretReader,
  { directives }: OpenVpnText,
): Pick<Profile, "digest" | "mtu" | "keyDirection"> {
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

function parseProfile(secret: Resource): Outcome<Profile> {
  const reader = new SecretReader(secret);
  const config = reader.openVpnText(configKey, true);
  // We build the server's routes from the gateway's subnet, so the ccd file is only checked.
  reader.openVpnText("ccdFile", false);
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
  const profile: Profile = {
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
export const readProfile = readOnce(parseProfile);
