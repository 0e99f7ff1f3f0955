import "../choose-engine.ts";
import "../../kernel/fleet.test.ts";
