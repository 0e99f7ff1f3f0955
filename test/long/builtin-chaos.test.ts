import "../builtin/choose-engine.ts";
import "../soak/chaos.test.ts";
