import "../builtin/choose-engine.ts";
import "../kernel/clock.test.ts";
