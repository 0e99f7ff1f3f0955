import "../builtin/choose-engine.ts";
import "./stock-failover.test.ts";
