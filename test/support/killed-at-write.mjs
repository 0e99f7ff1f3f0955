// Loaded with --import, this kills the process just before its Nth change of a file, where N is KILL_AT_WRITE.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import process from "node:process";

let left = Number(process.env.KILL_AT_WRITE);
for (const name of ["writeFileSync", "renameSync", "rmSync", "rmdirSync"]) {
  const real = fs[name];
  fs[name] = (...args) => {
    if (--left === 0) process.kill(process.pid, "SIGKILL");
    return real(...args);
  };
}
syncBuiltinESMExports();
