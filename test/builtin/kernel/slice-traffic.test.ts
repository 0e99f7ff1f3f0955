import "../choose-engine.ts";
import "../../kernel/slice-traffic.test.ts";
