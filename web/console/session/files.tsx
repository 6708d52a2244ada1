/** What a session made: its workspace's changes, and its artifacts. */
import type { Protocol, Session, Summary } from "longhaul-client";
import { useState } from "preact/hooks";
import { plural, size } from "../format";
import { useLoad } from "../hooks";
import { Action, Empty, Icon, Pending } from "../parts/basics";
import { Lines } from "../parts/diff";
import { Exact } from "../parts/text";

type Props = { session: Session; summary: Summary };

const OPEN_FILES = 20;
const OPEN_LINES = 500;

/** As plain bytes, since a blob's URL has the console's origin and must never render. */
function save(content: BlobPart, filename: string) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function Changes({ session, summary }: Props) {
  const patch = useLoad(
    async () => (summary.turns ? session.diff() : ""),
    [summary.turns, summary.state],
  );
  const files = patch.data?.split(/^(?=diff --git )/m).filter(Boolean);
  return (
    <div class="scroll">
      <div class="page">
        <Pending of={patch} />
        {files?.length === 0 && (
          <Empty title="No changes">
            This compares the latest checkpoint with the files before the first turn.
          </Empty>
        )}
        {!!files?.length && (
          <div class="row">
            <span class="muted grow">
              {plural(files.length, "file")} changed, as of the latest checkpoint
            </span>
            <button onClick={() => save(patch.data!, `${session.id}.patch`)}>Download patch</button>
          </div>
        )}
        {files?.map((text, index) => (
          <ChangedFile
            key={text.slice(0, text.indexOf("\n"))}
            text={text}
            early={index < OPEN_FILES}
          />
        ))}
      </div>
    </div>
  );
}

function ChangedFile({ text, early }: { text: string; early: boolean }) {
  const [header, ...rest] = text.replace(/\n$/, "").split("\n");
  const start = rest.findIndex((line) => line.startsWith("@@"));
  const lines = start < 0 ? [] : rest.slice(start);
  const [open, setOpen] = useState(early && lines.length < OPEN_LINES);
  const counted = (sign: string) => sign + lines.filter((line) => line[0] === sign).length;
  return (
    <details class="call" open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <code class="line grow">
          <Exact
            text={
              header.match(/^diff --git a\/(.*) b\/\1$/)?.[1] ?? header.replace("diff --git ", "")
            }
          />
        </code>
        {lines.length > 0 && (
          <>
            <span class="plus">{counted("+")}</span>
            <span class="minus">{counted("-")}</span>
          </>
        )}
      </summary>
      {open &&
        (lines.length ? (
          <Lines lines={lines} />
        ) : (
          <div class="muted">
            No text changed: it is binary, empty or renamed, or has a new mode.
          </div>
        ))}
    </details>
  );
}

export function Artifacts({ session, summary }: Props) {
  const list = useLoad(() => session.artifacts(), [summary.turns, summary.state]);
  return (
    <div class="scroll">
      <div class="page">
        <Pending of={list} />
        {list.data?.artifacts.length === 0 && (
          <Empty title="No artifacts">
            Ask the agent to publish a file, and you can download it here.
          </Empty>
        )}
        {list.data?.artifacts.map((each) => (
          <Artifact key={each.seq} session={session} artifact={each} />
        ))}
      </div>
    </div>
  );
}

export function Artifact({
  session,
  artifact,
}: {
  session: Session;
  artifact: Protocol["ArtifactPublished"] & { seq: number };
}) {
  const { seq, filename, mediaType, byteSize } = artifact;
  return (
    <div class="card row artifact">
      <Icon name="file" />
      <span class="grow">
        <Exact text={filename} />
        <small>
          {mediaType} · {size(byteSize)}
        </small>
      </span>
      <Action run={async () => save(await session.download(seq), filename)}>Download</Action>
    </div>
  );
}
