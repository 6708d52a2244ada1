/** What happened to a session's files: setups, losses and the shared memory. */
import type { Protocol } from "longhaul-client";
import type { ComponentChildren } from "preact";
import { duration } from "../format";
import { Badge } from "../parts/basics";
import { Exact, Output } from "../parts/text";

const LISTED = 10;

export function Setup({ setup }: { setup: Protocol["SetupCompleted"] }) {
  const { root, status, exitCode, output, note } = setup;
  return (
    <div class="setup call">
      <details>
        <summary>
          <strong>Setup</strong>
          <code class="line grow">
            <Exact text={root} />
          </code>
          {note && <small>not shared</small>}
          <small class="wide">{duration(setup.milliseconds)}</small>
          <Badge state={status} />
        </summary>
        <div class="stack">
          {output && <Output text={output} />}
          {status === "cached" && <small>A prepared environment took its place.</small>}
          {exitCode !== undefined && <small>It exited with {exitCode}.</small>}
          {note && <small>Its result is not shared. {note}</small>}
        </div>
      </details>
    </div>
  );
}

export function MissingFiles({
  tone,
  title,
  files,
  more = 0,
  children,
}: {
  tone: "warn" | "bad";
  title: string;
  files: Protocol["MissingFile"][];
  more?: number;
  children?: ComponentChildren;
}) {
  const rest = more + files.slice(LISTED).length;
  return (
    <p class={`notice ${tone}`}>
      <span>
        <strong>{title}</strong> {children}
        {files.slice(0, LISTED).map(({ path, reason }) => (
          <>
            <br />
            <code>
              <Exact text={path} />
            </code>
            : {reason}
          </>
        ))}
        {rest > 0 && (
          <>
            <br />
            and {rest.toLocaleString()} more
          </>
        )}
      </span>
    </p>
  );
}

export function MemoryMerge({ merge }: { merge: Protocol["MemoryMerged"] }) {
  const told = Object.entries({
    wrote: merge.written,
    removed: merge.removed,
    "another session also changed": merge.conflicts,
  })
    .filter(([, names]) => names.length)
    .map(([what, names]) => {
      const rest = names.length > LISTED ? ` and ${names.length - LISTED} more` : "";
      return `${what} ${names.slice(0, LISTED).join(", ")}${rest}`;
    });
  return (
    <>
      {told.length > 0 && (
        <p class="aside">
          Memory: <Exact text={told.join("; ")} />.
        </p>
      )}
      {merge.skipped.length > 0 && (
        <MissingFiles tone="warn" title="Not in the shared memory." files={merge.skipped} />
      )}
    </>
  );
}
