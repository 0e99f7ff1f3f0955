// Lets Node run TypeScript: AVA loads this before a test file, and `node --import` before a script.
import { register } from "node:module";

register("./hooks.mjs", import.meta.url);
