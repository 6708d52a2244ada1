/** Coloured diffs: of a patch, and of an edit's two texts. */
import { diffArrays } from "diff";
import { useMemo } from "preact/hooks";
import { Exact } from "./text";

const MOST_EDITS = 500;
const KINDS: Record<string, string> = { "+": "added", "-": "removed", "@": "hunk" };

export function Lines({ lines }: { lines: string[] }) {
  return (
    <pre class="diff">
      {lines.map((line) => (
        <div class={KINDS[line[0]]}>
          <Exact text={line || " "} />
        </div>
      ))}
    </pre>
  );
}

/** Shows every line of both texts. */
export function Edit({ before, after }: { before: string; after: string }) {
  const lines = useMemo(() => {
    const [old, fresh] = [before, after].map((text) => (text ? text.split("\n") : []));
    const changes = diffArrays(old, fresh, { maxEditLength: MOST_EDITS }) ?? [
      { value: old, added: false, removed: true },
      { value: fresh, added: true, removed: false },
    ];
    return changes.flatMap(({ value, added, removed }) =>
      value.map((line) => (added ? "+" : removed ? "-" : " ") + line),
    );
  }, [before, after]);
  return <Lines lines={lines} />;
}
