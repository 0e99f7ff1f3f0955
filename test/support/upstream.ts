import { X509Certificate } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import ava from "ava";
import { readDocuments } from "./lab.ts";
import { secretFiles } from "./stock-openvpn.ts";

const folder = resolve(process.env.UPSTREAM_DATA ?? "../shared/upstream");

export const hasUpstream = existsSync(folder);
if (!hasUpstream && process.env.CI)
  throw new Error(
    `No test may skip in CI, and ${folder} is missing. Set UPSTREAM_DATA to a folder of upstream's files.`,
  );

/** `test`, for tests that read other projects' own files. */
export const conformance = hasUpstream
  ? ava.serial
  : (title, body) => ava.skip(`${title} (skipped: set UPSTREAM_DATA to a folder of upstream's files)`, body);

export function upstreamPath(...parts) {
  return join(folder, ...parts);
}

export function crdsIn(subfolder) {
  return readdirSync(upstreamPath(subfolder))
    .flatMap((name) => readDocuments(upstreamPath(subfolder, name)))
    .filter(Boolean);
}

export function upstreamText(...parts) {
  return readFileSync(upstreamPath(...parts), "utf8");
}

/** Upstream's own Secret files, with fresh keys where its placeholders are. */
export function upstreamFiles(server, client) {
  const own = secretFiles(server);
  const inline = (tag) => new RegExp(`<${tag}>\\n([^]*)</${tag}>`).exec(secretFiles(client).ovpnConfigFile)[1];
  const fill = (text, ...pems) =>
    text
      .replace(/-----BEGIN.*\nPLACEHOLDER\n-----END.*\n?/g, () => pems.shift())
      .replace("TEXTDUMP", new X509Certificate(own.pkiIssuedCertFile).subject);
  const shape = (name) => upstreamText("kubeslice/secret-shape", name);
  return {
    server: Object.fromEntries(Object.entries(own).map(([key, pem]) => [key, fill(shape(`server.${key}`), pem)])),
    client: { ovpnConfigFile: fill(shape("client.ovpnConfigFile"), ...["key", "cert", "ca", "tls-auth"].map(inline)) },
  };
}
