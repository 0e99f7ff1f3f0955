import { Failure } from "../../native/errors/failure.ts";

/** The command line itself is wrong: exit status 2. */
export class UsageError extends Failure {}
