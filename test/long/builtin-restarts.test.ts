import "../builtin/choose-engine.ts";
import "./restarts.test.ts";
