import "../builtin/choose-engine.ts";
import "../kernel/state-directory.test.ts";
