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
  const found = SUBJECTS.map((name) => first[name]).find((value) => typeof value === "string");
  return (found ?? (Object.keys(input).length ? JSON.stringify(input) : "")).slice(0, 300);
}

/** Leaves nothing out: a field is either part of a diff, or listed. */
export function ToolInput({ kind, input }: Pick<Protocol["ToolUse"], "kind" | "input">) {
  const edits = kind === "edit";
  const pair = edits
    ? REPLACEMENTS.find((names) => names.every((name) => typeof input[name] === "string"))
    : undefined;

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
