#!/usr/bin/env node
// This becomes dist/slicegate.js.
import { loadProgram } from "./program.ts";

await loadProgram(new URL("program.js", import.meta.url)).program.runCommand();
