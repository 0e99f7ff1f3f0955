import "../builtin/choose-engine.ts";
import "../kernel/tools.test.ts";
