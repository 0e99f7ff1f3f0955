// A tunnel's key or certificates, from its own spec or from a Secret. No problem from here quotes a value.
import { problem, refusal, type Outcome, type Problem } from "../../native/errors/problem.ts";
import { dig, digText } from "../../native/parsing/dig.ts";
import { grouped } from "../../native/parsing/extent.ts";
import { limits } from "../../native/parsing/limits.ts";
import { problemAt, type FieldPath } from "../../native/parsing/origin.ts";
import { parseCertificates, parsePrivateKey } from "../../native/parsing/pem.ts";
import { readOnce, resourceKey, type Resource } from "../../native/parsing/resource.ts";
import type { IpsecCredentials } from "./model.ts";
import { secretFields, type TunnelFields } from "./schemas.ts";

/** Names a Secret in the resource's namespace. It is no field, as upstream's CRDs would prune one. */
export const secretAnnotation = "slicegate/secret";

type SecretField = (typeof secretFields)[number];

/** The key of a Secret that stands in for each field. The last three are those of cert-manager. */
export const secretKeys: Record<SecretField, string> = {
  pre_shared_key: "pre_shared_key",
  local_public_cert: "tls.crt",
  local_private_cert: "tls.key",
  shared_ca: "ca.crt",
};

const shortestSafeKey = 16;
const fieldsOfMethod = { psk: secretFields.slice(0, 1), pubkey: secretFields.slice(1) };

export function secretNameOf({ body }: Resource): string | undefined {
  return digText(body, "metadata", "annotations", secretAnnotation)?.trim();
}

export function secretKeyOf(resource: Resource): string | undefined {
  const name = secretNameOf(resource);
  return name && resourceKey({ kind: "Secret", namespace: resource.namespace, name });
}

function fromBase64(text: string): Buffer {
  return Buffer.from(text, "base64");
}

/** `echo`, editors and YAML's `|` end a text with a line break, and some editors begin it with a byte order mark. */
function asTyped(value: unknown): unknown {
  return typeof value === "string" ? value.replace(/^\ufeff|\r?\n$/g, "") || undefined : (value ?? undefined);
}

/** Returns one value of a Secret. Bytes that are no text give a value that every check refuses. */
function valueIn({ body }: Resource, key: string): unknown {
  const encoded = dig(body, "data", key);
  const isBase64 = typeof encoded === "string" && /^[\w+/\s]*=*\s*$/.test(encoded);
  const value = dig(body, "stringData", key) ?? (isBase64 ? fromBase64(encoded).toString() : encoded && false);
  return asTyped(value);
}

/** Returns the pre-shared key that a Secret or a spec holds, if any, so that it can be kept out of a report. */
export function sharedKeysIn(resource: Resource): string[] {
  const values = [valueIn(resource, secretKeys.pre_shared_key), asTyped(dig(resource.body, "spec", "pre_shared_key"))];
  return values.filter((value) => typeof value === "string");
}

/** Upstream writes the base64 of PEM, and joins several by `___`. PEM itself is taken too. */
function pemOf(text: string): string {
  return text.includes("-----BEGIN ") ? text : text.split("___").map(fromBase64).join("\n");
}

type Refuse = (field: SecretField, message: string) => Outcome<never>;
type Texts = Partial<Record<SecretField, string>>;

function sharedKeyOf({ pre_shared_key: sharedKey = "" }: Texts, refuse: Refuse): Outcome<IpsecCredentials> {
  if (sharedKey.length > limits.ipsecKeyCharacters || /[\p{Cc}\ufffd]/u.test(sharedKey))
    return refuse("pre_shared_key", `expected one line of up to ${grouped(limits.ipsecKeyCharacters)} characters.`);
  return { value: { method: "psk", sharedKey }, problems: [] };
}

/** Everything is parsed and written out again, so that no byte reaches strongSwan as it came. */
function certificatesOf(texts: Texts, refuse: Refuse): Outcome<IpsecCredentials> {
  const chain = parseCertificates(pemOf(texts.local_public_cert ?? ""));
  const authorities = parseCertificates(pemOf(texts.shared_ca ?? ""));
  const key = parsePrivateKey(pemOf(texts.local_private_cert ?? ""));
  const expected = "expected certificates in PEM, or the base64 of that.";
  if (!chain) return refuse("local_public_cert", expected);
  if (!authorities) return refuse("shared_ca", expected);
  if (!key)
    return refuse("local_private_cert", "expected a private key in PEM with no password, or the base64 of that.");
  const own = chain.find((certificate) => certificate.checkPrivateKey(key));
  if (!own)
    return refuse("local_private_cert", "this key is not the certificate's. Give the two that were made together.");
  if ((key.asymmetricKeyDetails?.modulusLength ?? Infinity) < 2048)
    return refuse("local_private_cert", "an RSA key of fewer than 2048 bits is broken. Make a new one.");
  if (!authorities.every(({ ca }) => ca))
    return refuse("shared_ca", "one of these certificates is not a CA's. Give the CA that signed the peer's.");
  const value: IpsecCredentials = {
    method: "pubkey",
    certificate: own.toString(),
    privateKey: key.export({ type: "pkcs8", format: "pem" }).toString(),
    authorities: authorities.map(String),
    intermediates: chain.filter((certificate) => certificate !== own).map(String),
    validUntilMs: Date.parse(own.validTo),
  };
  return { value, problems: [] };
}

function parseCredentials(resource: Resource, fields: TunnelFields, secret?: Resource): Outcome<IpsecCredentials> {
  const method = fields.authentication_method;
  const inSecret = (field: SecretField): unknown => secret && valueIn(secret, secretKeys[field]);
  const at = (field: SecretField): FieldPath => ["spec", field];
  const refuse: Refuse = (field, message) => {
    if (inSecret(field) === undefined) return refusal(problemAt("value-invalid", resource.origin, at(field), message));
    const named = `${secretKeys[field]} of the Secret ${secret?.name ?? ""}: ${message}`;
    return refusal(problemAt("secret-invalid", resource.origin, ["metadata", "annotations"], named));
  };
  const texts: Texts = {};
  for (const field of fieldsOfMethod[method]) {
    const value = inSecret(field) ?? asTyped(fields[field]);
    const elsewhere = secret ? `the Secret ${secret.name}` : `a Secret that the annotation ${secretAnnotation} names`;
    if (value === undefined)
      return refuse(field, `${method} needs it. Give it here, or as ${secretKeys[field]} in ${elsewhere}.`);
    if (typeof value !== "string")
      return refuse(field, "expected text, in quotes if it looks like a number. A Secret's data is base64.");
    if (value.length > limits.ipsecPemCharacters)
      return refuse(field, `expected at most ${grouped(limits.ipsecPemCharacters)} characters.`);
    texts[field] = value;
  }
  const { value, problems } = (method === "psk" ? sharedKeyOf : certificatesOf)(texts, refuse);
  const unused = secretFields.flatMap((field): Problem | [] => {
    if (fields[field] === undefined || (field in texts && inSecret(field) === undefined)) return [];
    const why = field in texts ? "the Secret has one too" : `authentication_method is ${method}`;
    return problemAt("option-unsupported", resource.origin, at(field), `it has no effect, as ${why}. Remove it.`);
  });
  if (value?.method === "psk" && value.sharedKey.length < shortestSafeKey) {
    const message = `Its key has fewer than ${shortestSafeKey} characters, and whoever poses as the peer can try guesses offline. Use a long, random one.`;
    problems.push(problem("ipsec-weak-key", resource.origin, message));
  }
  return { value, problems: [...problems, ...unused] };
}

/** For each resource, its credentials by the Secret that it was read with, or by itself if there was none. */
const readings = readOnce(() => new WeakMap<Resource, Outcome<IpsecCredentials>>());

/** `fields` must be the resource's. A value in the Secret wins over the spec's. */
export function readCredentials(
  resource: Resource,
  fields: TunnelFields,
  secret?: Resource,
): Outcome<IpsecCredentials> {
  const known = readings(resource);
  const outcome = known.get(secret ?? resource) ?? parseCredentials(resource, fields, secret);
  known.set(secret ?? resource, outcome);
  return outcome;
}
