import { Failure } from "../../native/errors/failure.ts";

/** Nothing answered at the REST address. A daemon that answers with an error gives a plain Failure. */
export class NoAnswer extends Failure {
  constructor(
    readonly origin: string,
    readonly reason: string,
  ) {
    super(`No daemon answers at ${origin}: ${reason}. Start "slicegate run", or give --url.`);
  }
}
