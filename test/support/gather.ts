import { mkdtempSync, readdirSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";

/** Runs gather as through kubectl exec, and unpacks what it wrote with the system's tar. */
export async function gather(site, flags = [], wrapper = []) {
  const folder = mkdtempSync(join(site.folder, "gathered-"));
  const script = 'set -o pipefail; "$@" | tar -xz --strip-components 1 -C "$0"';
  const program = site.pod.start([
    "bash",
    "-c",
    script,
    folder,
    ...wrapper,
    ...slicegate("gather", "--out", "-", "--json", ...flags),
  ]);
  await program.succeeds();
  const paths = readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => join(parentPath, name));
  const files = Object.fromEntries(paths.map((path) => [relative(folder, path), readFileSync(path, "utf8")]));
  return { files, summary: JSON.parse(program.stderr) };
}

/** Each line of the private key and the tls-auth key in a Secret, and its fields as they stand. */
export function materialOf({ data }) {
  return Object.values(data).flatMap((value) => {
    const blocks = atob(value).match(/-----BEGIN [^-]*(PRIVATE KEY|Static key)[^]*?-----END/g) ?? [];
    const lines = blocks.flatMap((block) => block.split("\n")).filter((line) => /^[\w+/=]{16,}$/.test(line));
    return lines.length > 0 ? [value, ...lines] : [];
  });
}

/** The text, and the part of its base64 that is the same whatever stands around it, at each of the three offsets. */
function formsOf(secret) {
  return [
    secret,
    ...[0, 1, 2].map((skip) => btoa(secret.slice(skip)).slice(0, Math.floor((secret.length - skip) / 3) * 4)),
  ];
}

/** The names of the files that hold any of the material, however it is cut into lines. */
export function leaksIn(files, material) {
  const forms = material.flatMap(formsOf);
  return Object.keys(files).filter((name) => {
    const text = files[name].replace(/\s|\\n/g, "");
    return forms.some((form) => text.includes(form));
  });
}
