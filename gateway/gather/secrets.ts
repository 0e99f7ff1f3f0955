// The second defence against leaking a secret. The first is that only known fields are gathered; this catches a key
// that was pasted into one.
import { join } from "node:path";
import { sharedKeysIn } from "../../cnf/ipsec/credentials.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { dig, digList } from "../../native/parsing/dig.ts";
import { parseDocuments } from "../../native/parsing/yaml-documents.ts";
import type { DoctorContext } from "../doctor/context.ts";
import { serviceAccountFolder } from "../kube/service-account.ts";
import { readTextFile } from "../sources/text-file.ts";
import type { SecretDetector } from "./archive.ts";
import { knownResources } from "./resources.ts";

/** A PEM block, the same in base64 at each of its three offsets, and a JSON web token. */
const looksSecret = /-----BEGIN |LS0tLS1CRUdJT|0tLS0tQkVHSU4|tLS0tLUJFR0lO|eyJ[\w-]{8,}\.eyJ/;
/** Key material is compared in short pieces, as a copy may be wrapped at other places. */
const pieceLength = 16;
const encodedRun = new RegExp(`[A-Za-z\\d+/]{${2 * pieceLength},}`, "g");
/** A shorter token would match harmless text by chance. */
const minTokenLength = 8;

function textsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  return isMapping(value) || Array.isArray(value) ? Object.values(value).flatMap(textsIn) : [];
}

function textOf(file: string | undefined): string {
  return file === undefined ? "" : (readTextFile(file).value?.trim() ?? "");
}

function kubeconfigUsers(file: string | undefined): unknown[] {
  const users = parseDocuments(textOf(file), "").documents.flatMap(({ value }) => digList(value, "users"));
  return users.map((user) => dig(user, "user"));
}

/**
 * Returns a test for text that looks like a key or a token, or that contains one of this site's tokens or part of its
 * keys.
 */
export function secretDetector(context: DoctorContext): SecretDetector {
  const { tokenFile, hubCredentials, hubKubeconfig, kubeconfig } = context.flags;
  const users = [hubKubeconfig, kubeconfig].flatMap(kubeconfigUsers);
  const tokens = [
    ...[tokenFile, hubCredentials && join(hubCredentials, "token"), join(serviceAccountFolder, "token")].map(textOf),
    ...users.flatMap((user) => textsIn([dig(user, "token"), dig(user, "password")])),
    ...knownResources(context).flatMap(sharedKeysIn),
    ...context.store.haKeys.value.map((content) => Buffer.from(content, "base64").toString()),
  ]
    .filter((token) => token.length >= minTokenLength)
    .flatMap((token) => [token, Buffer.from(token).toString("base64").replace(/=+$/, "")]);

  const secrets = knownResources(context).filter(({ kind }) => kind === "Secret");
  const encoded = textsIn([
    secrets.map(({ body }) => dig(body, "data")),
    users.map((user) => dig(user, "client-key-data")),
  ]);
  const decoded = [
    ...encoded.map((text) => Buffer.from(text, "base64").toString()),
    ...textsIn([secrets.map(({ body }) => dig(body, "stringData")), [...context.store.keys.value.values()]]),
  ];
  const pieces = new Set(
    [...encoded, ...decoded]
      .flatMap((text) => text.match(encodedRun) ?? [])
      .flatMap((run) => run.match(new RegExp(`.{${pieceLength}}`, "g")) ?? []),
  );
  const hasPiece = (run: string): boolean =>
    Array.from(run).some((_, start) => pieces.has(run.slice(start, start + pieceLength)));
  return (text) =>
    looksSecret.test(text) ||
    tokens.some((token) => text.includes(token)) ||
    (text.match(encodedRun) ?? []).some(hasPiece);
}
