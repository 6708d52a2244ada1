// Generates the client's types from contracts/schemas.
import { mkdir, readFile, writeFile } from "node:fs/promises";
import openapi, { astToString } from "openapi-typescript";

const read = (name) => readFile(new URL(`../contracts/schemas/${name}`, import.meta.url), "utf8");
const folder = new URL("client/src/generated/", import.meta.url);

// The generator reads only OpenAPI, whose components are JSON Schemas.
const protocol = (await read("protocol.schema.json")).replaceAll(
  "#/$defs/",
  "#/components/schemas/",
);
const schemas = JSON.parse(protocol).$defs;
for (const body of [schemas.DurableBody, schemas.EphemeralBody]) {
  // Each variant stands alone, so that `type` narrows `payload`. `product.*` has a pattern for a
  // type, which would widen the tag to `string`; types.ts adds it back as a template.
  body.oneOf = body.oneOf
    .filter((each) => each.properties.type.const)
    .map((each) => ({
      type: "object",
      required: body.required,
      properties: { ...body.properties, ...each.properties },
    }));
  for (const key of ["type", "properties", "required", "additionalProperties"]) delete body[key];
}

const documents = {
  http: JSON.parse(await read("openapi.json")),
  protocol: { openapi: "3.1.0", info: { title: "", version: "" }, components: { schemas } },
};
await mkdir(folder, { recursive: true });
for (const [name, document] of Object.entries(documents)) {
  const types = await openapi(document, { defaultNonNullable: false, emptyObjectsUnknown: true });
  await writeFile(new URL(`${name}.ts`, folder), astToString(types));
}
