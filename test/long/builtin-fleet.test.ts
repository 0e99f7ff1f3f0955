import "../builtin/choose-engine.ts";
import "../kernel/fleet.test.ts";
