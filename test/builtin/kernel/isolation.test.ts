import "../choose-engine.ts";
import "../../kernel/isolation.test.ts";
