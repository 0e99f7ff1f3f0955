import { constants } from "node:os";
import { KernelError, messageOf } from "../errors/failure.ts";

/** The library and Buffer throw plain errors at a reply of a shape they do not know. Callers expect a KernelError. */
export function decoder<Args extends unknown[], Value>(parse: (...args: Args) => Value): (...args: Args) => Value {
  return (...args) => {
    try {
      return parse(...args);
    } catch (error) {
      throw new KernelError(`understand a netlink reply (${messageOf(error)})`, constants.errno.EBADMSG);
    }
  };
}
