import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";

const sizeBytes = 1024 * 1024;

/** A small tmpfs over a site's state directory, in a mount namespace that only its daemon enters. */
export async function stateVolume(site) {
  const { lab } = site.pod;
  const { state } = site.files;
  mkdirSync(state, { recursive: true });
  const script = `mount -t tmpfs -o size=${sizeBytes},mode=700 tmpfs "$0"; echo ready; exec sleep infinity`;
  const holder = lab.start(["unshare", "--mount", "--propagation", "private", "sh", "-ec", script, state]);
  await holder.prints(/^ready/);
  const wrapper = ["nsenter", `--mount=/proc/${holder.pid}/ns/mnt`];
  const folder = `/proc/${holder.pid}/root${state}`;
  const ballast = join(folder, "ballast");
  // It is refused while a file is open for writing.
  const remount = (mode) =>
    until(`the volume to be ${mode}`, async () => {
      await lab.start([...wrapper, "mount", "--options-mode=ignore", "-o", `remount,${mode}`, state]).succeeds();
      return true;
    });
  return {
    /** For `site.start`. */
    wrapper,
    /** The volume, as seen from outside. */
    folder,
    /** Each state file's text, by its name. */
    read() {
      const names = readdirSync(folder).filter((name) => name.endsWith(".json"));
      return Object.fromEntries(names.map((name) => [name, readFileSync(join(folder, name), "utf8")]));
    },
    fill() {
      try {
        writeFileSync(ballast, Buffer.alloc(sizeBytes));
      } catch (error) {
        if (error.code !== "ENOSPC") throw error;
      }
    },
    makeRoom: () => rmSync(ballast),
    makeReadOnly: () => remount("ro"),
    makeWritable: () => remount("rw"),
    /** For a daemon or command that runs without the wrapper. */
    copyOut: () => cpSync(folder, state, { recursive: true, filter: (file) => !/\.(new|sock)$/.test(file) }),
  };
}
