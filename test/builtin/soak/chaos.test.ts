import "../choose-engine.ts";
import "../../soak/chaos.test.ts";
