import { apiKeyPrefix } from "../kube/resources.ts";
import type { SourceMemory } from "../store/memory.ts";
import type { ResourceSource } from "./source.ts";

/** What the daemon last read from API servers, for commands that do not connect to them. */
export function storedSource({ files }: SourceMemory): ResourceSource {
  const lastGood = new Map([...files].filter(([key]) => key.startsWith(apiKeyPrefix)));
  return {
    kind: "stored",
    lastGood,
    isPartial: false,
    read: () => ({ value: [...lastGood.values()].flat(), problems: [] }),
  };
}
