import "../builtin/choose-engine.ts";
import "./clock.test.ts";
