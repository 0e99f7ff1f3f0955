import * as z from "zod";
import { controlCommand } from "./protocol.ts";

/** Moves the role to the standby. It works at either gateway. `role` is that of the one that was asked, afterwards. */
export const handoverCommand = controlCommand(
  "handover",
  z.object({}),
  z.object({ role: z.enum(["active", "standby"]) }),
);
