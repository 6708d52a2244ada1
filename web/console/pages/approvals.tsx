/** Everything that waits for a person, across sessions. */
import type { Approval } from "longhaul-client";
import type { Loaded } from "../hooks";
import { Empty, Pending } from "../parts/basics";
import { Request } from "../parts/request";

export function Approvals({ inbox }: { inbox: Loaded<{ rows: Approval[]; more: boolean }> }) {
  // New requests go last, so that none slides under a pointer on its way to Allow.
  const approvals = inbox.data?.rows.toSorted((a, b) => a.askedAt.localeCompare(b.askedAt));
  return (
    <div class="page">
      <h1>Approvals</h1>
      <Pending of={inbox} />
      {approvals?.length === 0 && (
        <Empty title="Nothing waits for you">
          A call that its policy neither allows nor denies appears here, and so does an agent's
          question.
        </Empty>
      )}
      {approvals?.map((each) => (
        <Request
          key={`${each.seq} ${each.sessionId}`}
          approval={each}
          linked
          answered={inbox.reload}
        />
      ))}
      {inbox.data?.more && <p class="muted">More appear as you answer these.</p>}
    </div>
  );
}
