// slicegate as npm installs it, away from the checkout. npm alone uses this machine's network.
import { cpSync, mkdirSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { newLab } from "../support/lab.ts";
import test from "../support/serial.ts";

/** A repository of the working tree's files. Packing builds anew, and must not take dist/ from the tests beside it. */
async function copyOfProject(lab) {
  const cwd = join(lab.folder, "project");
  const files = await lab
    .start(["git", "-c", "safe.directory=*", "ls-files", "-z", "--cached", "--others", "--exclude-standard"])
    .succeeds();
  for (const file of files.split("\0").filter(Boolean)) cpSync(file, join(cwd, file));
  const commit = "git init -q . && git add . && git -c user.name=test -c user.email=test@example.test commit -qm copy";
  await lab.start(["sh", "-c", commit], { cwd }).succeeds();
  return cwd;
}

/** Without what the npm that runs the tests has put in the environment. */
function asUser(lab, command, cwd = lab.folder) {
  const unset = Object.keys(process.env)
    .filter((name) => name.startsWith("npm_"))
    .flatMap((name) => ["-u", name]);
  const PATH = process.env.PATH.split(":")
    .filter((folder) => !folder.includes("node_modules"))
    .join(":");
  return lab.start(["env", ...unset, ...command], { cwd, env: { PATH } });
}

async function install(lab, ...args) {
  const prefix = join(lab.folder, "global");
  mkdirSync(prefix);
  await asUser(lab, ["nice", "npm", "install", "--global", "--prefix", prefix, "--prefer-offline", ...args]).succeeds();
  return () => asUser(lab, [join(prefix, "bin/slicegate"), "demo"]);
}

test("from a tarball whose scripts were blocked, the message's command builds the addon, and the demo runs", async (t) => {
  const lab = newLab(t);
  const project = await copyOfProject(lab);
  symlinkSync(resolve("node_modules"), join(project, "node_modules"));
  const tarball = (await asUser(lab, ["npm", "pack", "--silent"], project).succeeds()).trim();
  const demo = await install(lab, "--ignore-scripts", join(project, tarball));
  const refused = demo();
  t.is(await refused.ended, 1);
  const [command] = /npm .*install/.exec(refused.stderr);
  await asUser(lab, ["nice", "sh", "-c", command]).succeeds();
  t.regex(await demo().succeeds(), /steps passed/);
});

test("from a git URL, the demo runs", async (t) => {
  const lab = newLab(t);
  const demo = await install(lab, "--install-links", `git+file://${await copyOfProject(lab)}`);
  t.regex(await demo().succeeds(), /steps passed/);
});
