import "../builtin/choose-engine.ts";
import "../kernel/paths.test.ts";
