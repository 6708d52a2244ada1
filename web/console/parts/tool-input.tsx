/** A tool call's input: in one line, and whole. */
import type { Protocol } from "longhaul-client";
import { Edit, Lines } from "./diff";
import { Exact } from "./text";

type Input = Record<string, unknown>;

const SUBJECTS = [
  "command",
  "cmd",
  "file_path",
  "filePath",
  "pattern",
  "path",
  "url",
  "query",
  "description",
];
const REPLACEMENTS = [
  ["old_string", "new_string"],
  ["oldString", "newString"],
  ["oldText", "newText"],
];
const PATCHES = ["diff", "patch", "patchText"];

const isInput = (value: unknown): value is Input =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export function subject(input: Input): string {
  const first =
    Array.isArray(input.changes) && isInput(input.changes[0]) ? input.changes[0] : input;
  const name = SUBJECTS.find((name) => typeof first[name] === "string");
  const found = name && (first[name] as string);
  // An absolute path would fill the line with the workspace's.
  if (found?.startsWith("/") && /^file/.test(name!)) return found.slice(found.lastIndexOf("/") + 1);
  return (found ?? (Object.keys(input).length ? JSON.stringify(input) : "")).slice(0, 300);
}

const replacement = (input: Input) =>
  REPLACEMENTS.find((names) => names.every((name) => typeof input[name] === "string"));

/** The change that an edit makes, if its input has a known form. */
export function preview({ kind, input }: Pick<Protocol["ToolUse"], "kind" | "input">) {
  if (kind !== "edit") return null;
  const pair = replacement(input);
  if (pair) return <Edit before={input[pair[0]] as string} after={input[pair[1]] as string} />;
  if (typeof input.content === "string" && input.content)
    return <Edit before="" after={input.content} />;
  return Array.isArray(input.changes) || Array.isArray(input.edits) ? (
    <ToolInput kind={kind} input={input} />
  ) : null;
}

/** Leaves nothing out: a field is either part of a diff, or listed. */
export function ToolInput({ kind, input }: Pick<Protocol["ToolUse"], "kind" | "input">) {
  const edits = kind === "edit";
  const pair = edits ? replacement(input) : undefined;

  function show(name: string, value: unknown) {
    if (edits && typeof value === "string" && name === "content" && value)
      return <Edit before="" after={value} />;
    if (edits && typeof value === "string" && PATCHES.includes(name))
      return <Lines lines={value.split("\n")} />;
    if (edits && Array.isArray(value) && value.length && value.every(isInput))
      return value.map((each) => <ToolInput kind={kind} input={each} />);
    return (
      <pre>
        <Exact text={typeof value === "string" && value ? value : JSON.stringify(value, null, 2)} />
      </pre>
    );
  }
  return (
    <dl class="fields">
      {Object.entries(input)
        .filter(([name]) => !pair?.includes(name))
        .map(([name, value]) => (
          <>
            <dt>
              <Exact text={name} />
            </dt>
            <dd>{show(name, value)}</dd>
          </>
        ))}
      {pair && (
        <>
          <dt>change</dt>
          <dd>
            <Edit before={input[pair[0]] as string} after={input[pair[1]] as string} />
          </dd>
        </>
      )}
    </dl>
  );
}
