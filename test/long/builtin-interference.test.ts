import "../builtin/choose-engine.ts";
import "../kernel/interference.test.ts";
