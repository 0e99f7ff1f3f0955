import "../builtin/choose-engine.ts";
import "../kernel/revocation.test.ts";
