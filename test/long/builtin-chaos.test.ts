import "../builtin/choose-engine.ts";
import "./chaos.test.ts";
