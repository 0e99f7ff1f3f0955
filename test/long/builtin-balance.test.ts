import "../builtin/choose-engine.ts";
import "../kernel/balance.test.ts";
