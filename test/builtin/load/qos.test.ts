import "../choose-engine.ts";
import "../../load/qos.test.ts";
