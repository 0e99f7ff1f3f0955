import * as z from "zod";

/**
 * What is wrong with an answer by an OpenAPI document. Objects are closed first, so that a field that the document
 * lacks is a fault too.
 */
export function faultsBy(document, url, status, answer) {
  const { schema } = document.paths[url.split("?")[0]].get.responses[status].content["application/json"];
  const text = JSON.stringify({ ...schema, $defs: document.components.schemas });
  const closed = JSON.parse(text.replaceAll("#/components/schemas/", "#/$defs/"), (_, value) =>
    value?.type === "object" ? { additionalProperties: false, ...value } : value,
  );
  const { error } = z.fromJSONSchema(closed).safeParse(answer);
  return error?.issues.map(({ path, message }) => `${path.join(".")}: ${message}`) ?? [];
}
