import "../builtin/choose-engine.ts";
import "./two-gateways.test.ts";
