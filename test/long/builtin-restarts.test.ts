import "../builtin/choose-engine.ts";
import "../kernel/restarts.test.ts";
