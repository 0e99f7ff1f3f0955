import "../builtin/choose-engine.ts";
import "../kernel/keys.test.ts";
