import "../choose-engine.ts";
import "../../kernel/interference.test.ts";
