import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { toolsEnv } from "./api-server.ts";

export function daemonFlags(site) {
  return [...site.inputFlags, "--state-dir", site.files.state];
}

/** Runs doctor in a site's pod. Every run checks that a fault has a remedy, and that the exit status follows the errors. */
export async function doctor(t, site, flags = [], wrapper = []) {
  const program = site.pod.start([...wrapper, ...slicegate("doctor", "--json", ...flags)]);
  const status = await program.ended;
  t.is(program.stderr, "");
  const { ok, findings } = JSON.parse(program.stdout);
  const faults = findings.filter(({ outcome }) => outcome === "warning" || outcome === "error");
  const hasError = faults.some(({ outcome }) => outcome === "error");
  t.deepEqual([status, ok], [Number(hasError), !hasError]);
  t.deepEqual(
    [...faults.filter(({ remedy }) => !remedy), ...findings.filter(({ message }) => /^It failed/.test(message))],
    [],
  );
  const of = (check, subject) => findings.filter((one) => one.check === check && (!subject || one.subject === subject));
  return { status, findings, faults, of };
}

export function outcomes(findings) {
  return findings.map(({ outcome, check, subject }) => [outcome, check, subject].filter(Boolean).join(" "));
}

/** As a user would: by pasting the commands into a shell. */
export function followRemedies(site, findings) {
  return site.pod.run("sh", "-ec", findings.flatMap(({ commands }) => commands ?? []).join("\n"));
}

/** As an admin would: by pasting the commands into a shell. */
export function followAsAdmin({ api }, findings) {
  const env = { ...toolsEnv, HOME: api.folder, KUBECONFIG: api.kubeconfig("admin", { token: "admin-token" }) };
  return api.host
    .start(["sh", "-ec", findings.flatMap(({ commands }) => commands ?? []).join("\n")], { env })
    .succeeds();
}

/** A preloaded module that sets one process's clock, as a namespace cannot. */
export function withClockOff(offsetMs) {
  return ["env", `NODE_OPTIONS=--import=data:text/javascript,((now)=>Date.now=()=>now()+${offsetMs})(Date.now)`];
}

let pods = 0;

/**
 * A wrapper that is what `kubectl exec` meets in the strictest pod: four capabilities, nothing writable but /tmp, no
 * program but nft and openvpn, and the daemon's flags in the environment.
 */
export async function asInPod(site, flags = daemonFlags(site)) {
  const programs = join(site.folder, `programs-${++pods}`);
  mkdirSync(programs);
  for (const name of ["nft", "openvpn"]) symlinkSync((await site.pod.run("which", name)).trim(), join(programs, name));
  const variables = flags.flatMap((flag, index) =>
    index % 2 === 0 ? `SLICEGATE_${flag.slice(2).toUpperCase().replaceAll("-", "_")}=${flags[index + 1]}` : [],
  );
  const mounts = `mount --rbind "$TMPDIR" "$TMPDIR"; mount --bind /proc/sys /proc/sys
    mount -o remount,bind,ro /proc/sys; mount -o remount,bind,ro /; cd /; exec "$@"`;
  return [
    ...["unshare", "--mount", "sh", "-ec", mounts, "sh"],
    ...["setpriv", "--bounding-set", "-all,+net_admin,+net_raw,+setuid,+setgid"],
    ...["env", `PATH=${programs}`, ...variables],
  ];
}
