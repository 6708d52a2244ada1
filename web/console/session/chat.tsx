/** The conversation, with what waits at its end. */
import type { Session, Summary } from "longhaul-client";
import { Fragment } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { moment, sessionHref, turnName } from "../format";
import { useAccess, useLoad } from "../hooks";
import { Action, Empty, Problem } from "../parts/basics";
import { Request } from "../parts/request";
import { Markdown } from "../parts/text";
import { Composer } from "./composer";
import { EntryView, Fork, Outage } from "./entries";
import type { Following } from "./following";

const NEAR_END_PX = 60;

export function Chat({ session, following }: { session: Session; following: Following }) {
  const { may } = useAccess();
  const { status } = following;
  const summary = following.summary!;
  const { entries, drafts, cursor } = following.conversation!;
  const busy = ["starting", "running", "waiting"].includes(summary.state);
  const scroll = useScroll(entries[0]?.seq);
  const writing = [...drafts].filter(([, draft]) => draft.type !== "output");
  const last = entries.at(-1);
  const outage = busy && !writing.length && last?.type === "retries" ? last : undefined;
  const ends = new Map(entries.map((each) => [each.turnId, each.seq]));
  const inTurn = (turnId: string) =>
    (busy || writing.length > 0) && Number(turnId.slice(1)) >= summary.turns;
  return (
    <>
      <div
        class="scroll"
        ref={scroll.frame}
        onScroll={scroll.moved}
        tabIndex={0}
        role="region"
        aria-label="Conversation"
      >
        <div class="thread">
          {cursor ? (
            <Action class="centre" run={following.earlier}>
              Load earlier messages
            </Action>
          ) : (
            <Origin session={session} />
          )}
          {!entries.length && !busy && (
            <Empty title="Nothing has been said yet">Send a prompt to start the first turn.</Empty>
          )}
          {(outage ? entries.slice(0, -1) : entries).map((entry) => (
            <Fragment key={entry.seq}>
              <EntryView
                session={session}
                entry={entry}
                output={
                  entry.type === "tool" ? drafts.get(`output ${entry.toolCallId}`)?.text : undefined
                }
              />
              {entry.turnId && ends.get(entry.turnId) === entry.seq && !inTurn(entry.turnId) && (
                <div class="turn-end">
                  {turnName(entry.turnId)} <Fork session={session} at={entry.seq} />
                </div>
              )}
            </Fragment>
          ))}
          {outage && <Outage retries={outage} />}
          {writing.map(([key, draft]) => (
            <div key={key} class={`draft ${draft.type}`}>
              <Markdown text={draft.text} />
            </div>
          ))}
          {status.data?.approvals.map((each) => (
            <Request key={each.requestId} approval={each} answered={status.reload} />
          ))}
          {summary.state === "starting" && (
            <p class="working">Waiting for a worker in pool {summary.pool}</p>
          )}
          {summary.state === "running" && !outage && <p class="working">Working</p>}
        </div>
      </div>
      <div class="dock">
        {scroll.away && (
          <button class="latest" onClick={scroll.toEnd}>
            Jump to latest
          </button>
        )}
        {!following.lost && <Problem error={status.error} retry={status.reload} />}
        {summary.blocked && <Block session={session} summary={summary} />}
        {!!status.data?.queue?.prompts.length && (
          <ul class="queue" aria-label="Queue">
            {status.data.queue.prompts.map(({ commandId, mode, preview }) => (
              <li key={commandId}>
                <span class="muted">{mode === "steer" ? "Steering" : "Queued"}</span>
                <span class="line grow">{preview}</span>
                {may("write") && (
                  <Action
                    class="quiet"
                    run={() => session.command({ type: "session.cancel-prompt", commandId })}
                  >
                    Cancel
                  </Action>
                )}
              </li>
            ))}
          </ul>
        )}
        {may("write") ? (
          <Composer session={session} busy={busy} sent={scroll.toEnd} />
        ) : (
          <p class="muted">Prompting needs a token with the write scope.</p>
        )}
      </div>
    </>
  );
}

/** Stays at the end as the thread grows, unless the reader has scrolled up. */
function useScroll(firstSeq?: number) {
  const frame = useRef<HTMLDivElement>(null);
  const place = useRef({ pinned: true, top: 0, height: 0 }).current;
  const [away, setAway] = useState(false);
  function toEnd() {
    place.pinned = true;
    frame.current?.scrollTo(0, frame.current.scrollHeight);
  }
  function moved(event: Event) {
    const { scrollTop, scrollHeight, clientHeight } = event.currentTarget as HTMLElement;
    if (scrollHeight - scrollTop - clientHeight < NEAR_END_PX) place.pinned = true;
    else if (scrollTop < place.top) place.pinned = false;
    place.top = scrollTop;
    setAway(!place.pinned);
  }
  useLayoutEffect(() => {
    const element = frame.current!;
    const observer = new ResizeObserver(() => {
      place.height = element.scrollHeight;
      if (place.pinned) toEnd();
    });
    for (const each of [element, element.firstElementChild!]) observer.observe(each);
    return () => observer.disconnect();
  }, []);
  // An earlier page goes in above without moving what is in view.
  useLayoutEffect(() => {
    frame.current!.scrollTop += frame.current!.scrollHeight - place.height;
  }, [firstSeq]);
  return { frame, away, moved, toEnd };
}

function Origin({ session }: { session: Session }) {
  const bound = useLoad(() => session.log({ after: 0, limit: 1 }), []).data?.events[0];
  const parent = bound?.type === "supervisor.session.bound" && bound.payload.body.forkFrom;
  if (!parent) return null;
  return (
    <p class="aside">
      Forked from <a href={sessionHref(parent.sessionId)}>{parent.sessionId}</a>, with its
      conversation and files.
    </p>
  );
}

function Block({ session, summary }: { session: Session; summary: Summary }) {
  const { may } = useAccess();
  const { guard, detail, until, scope, measure } = summary.blocked!;
  const [raised, setRaised] = useState("");
  const raisable = guard === "budget" && scope === "session" && measure;
  const budget =
    raisable && raised
      ? { ...summary.budget, session: { ...summary.budget?.session, [measure]: Number(raised) } }
      : undefined;
  return (
    <div class="notice bad" role="alert">
      <span>
        <strong>Blocked.</strong> {detail} {until && `It lifts at ${moment(until)}.`}
      </span>
      {may("approve") && raisable && (
        <input
          type="number"
          min="0"
          step="any"
          aria-label={`New budget in ${measure}`}
          placeholder={`New budget in ${measure}`}
          onInput={(event) => setRaised(event.currentTarget.value)}
        />
      )}
      {may("approve") && (
        <Action run={() => session.command({ type: "session.reset-guards", budget })}>
          Lift block
        </Action>
      )}
    </div>
  );
}
