import "../builtin/choose-engine.ts";
import "../kernel/stock-failover.test.ts";
