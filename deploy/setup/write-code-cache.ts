// Loads the daemon, runs the command in the arguments, and writes all that V8 has compiled meanwhile as the code cache.
// A cache of every function would cost the daemon 7 MiB more.
import { writeFileSync } from "node:fs";
import { cacheOf, loadProgram } from "./program.ts";

const bundle = new URL("../../dist/program.js", import.meta.url);
const { program, script } = loadProgram(bundle);
process.on("exit", () => writeFileSync(cacheOf(bundle), script.createCachedData()));
await program.loadDaemon();
await program.runCommand();
