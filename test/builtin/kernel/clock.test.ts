import "../choose-engine.ts";
import "../../kernel/clock.test.ts";
