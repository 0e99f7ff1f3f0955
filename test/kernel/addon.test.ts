import { cpSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import test from "ava";
import { newLab } from "../support/lab.ts";
import { folderWith } from "../support/offline.ts";

test("a package whose install script did not run gives the command that builds its addon", async (t) => {
  const folder = join(folderWith(t), "my packages", "slicegate");
  for (const part of ["package.json", "dist"]) cpSync(part, join(folder, part), { recursive: true });
  // As npm links a command.
  const link = resolve(folder, "../linked");
  symlinkSync(join(folder, "dist/slicegate.js"), link);
  const host = await newLab(t).host("plain");
  const run = async (...args) => {
    const program = host.start([process.execPath, link, ...args]);
    return { status: await program.ended, stdout: program.stdout, stderr: program.stderr };
  };
  const command = `npm --prefix '${folder}' run install`;

  const demo = await run("demo");
  t.deepEqual([demo.status, demo.stdout], [1, ""]);
  t.true(demo.stderr.endsWith(`installed: ${command}\n`), demo.stderr);
  const { findings } = JSON.parse((await run("doctor", "--json")).stdout);
  t.like(
    findings.find(({ outcome }) => outcome === "error"),
    { subject: "addon", commands: [command] },
  );
  t.like(
    findings.find(({ check }) => check === "kernel"),
    { outcome: "skipped", message: "It needs the addon." },
  );

  mkdirSync(join(folder, "native/build/Release"), { recursive: true });
  writeFileSync(join(folder, "native/build/Release/slicegate.node"), "built for another machine");
  t.true((await run("run")).stderr.includes(`rm -rf '${folder}/native/build' && ${command}`));
});
