import { readFileSync } from "node:fs";

const unit = readFileSync("deploy/systemd/slicegate.service", "utf8");

export function unitValue(key) {
  return new RegExp(`^${key}=(.*)`, "m").exec(unit)[1].split(" ");
}

const capabilities = unitValue("CapabilityBoundingSet").map((name) => `+${name.slice(4).toLowerCase()}`);

/** Runs a command with no more privileges than the unit gives. */
export const withUnitPrivileges = ["setpriv", "--no-new-privs", "--bounding-set", `-all,${capabilities}`];
