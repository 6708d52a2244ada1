/** Opens a session at its newest page, and follows it from there. */
import type { DurableEvent, Session } from "longhaul-client";
import { useEffect, useState } from "preact/hooks";
import { useAccess, useLoad, useWindow } from "../hooks";
import { Conversation } from "./conversation";

const FIRST_PAGE = 30;
const EARLIER_PAGE = 100;
const NOTICED_EVENTS = 1000;
const REDRAW_MS = 40;
const STATUS_MS = 300;

export type Following = ReturnType<typeof useFollowing>;

export function useFollowing(session: Session) {
  const { api } = useAccess();
  const opened = useLoad(async () => {
    // In this order, so that whatever the page lacks comes after the head.
    const summary = await session.summary();
    const page = await session.transcript({ limit: FIRST_PAGE });
    const conversation = new Conversation(summary.head, page.cursor);
    conversation.add(...page.messages);
    return { summary, conversation };
  }, []);
  const conversation = opened.data?.conversation;
  const [, setDrawn] = useState(0);
  const redraw = () => setDrawn((times) => times + 1);
  const [head, setHead] = useState(0);
  const [lost, setLost] = useState<Error>();
  const [refused, setRefused] = useState<Error>();

  const status = useLoad(
    async () => {
      if (!conversation) return undefined;
      const summary = await session.summary();
      const [queue, open] = await Promise.all([
        summary.queuedPrompts || ["running", "waiting"].includes(summary.state)
          ? session.queue()
          : undefined,
        summary.openRequests.length ? api.approvals({ sessionId: session.id }) : undefined,
      ]);
      return { summary, queue, approvals: open?.approvals ?? [] };
    },
    [conversation, head, lost === undefined],
    15_000,
  );

  // Browsers allow six connections to a host, so a hidden tab gives its stream up.
  const hidden = useWindow("visibilitychange", () => document.hidden);
  useEffect(() => {
    if (!conversation || hidden) return;
    const stop = new AbortController();
    const draw = throttled(redraw, REDRAW_MS);
    const announce = throttled(() => setHead(conversation.head), STATUS_MS);
    async function follow(conversation: Conversation) {
      const { signal } = stop;
      for await (const event of session.events({
        after: conversation.head,
        live: true,
        signal,
        onConnection: setLost,
      })) {
        if (event.seq === undefined) conversation.extend(event);
        else {
          if (conversation.lacksPrompt(event)) {
            const before = new Date(Date.parse(event.occurredAt) + 1).toISOString();
            const { messages } = await session.transcript({ before }, { signal });
            conversation.add(...messages.filter((each) => each.seq === event.seq));
          }
          conversation.apply(event);
          announce();
        }
        draw();
      }
    }
    if (!refused) follow(conversation).catch((error) => stop.signal.aborted || setRefused(error));
    return () => stop.abort();
  }, [conversation, hidden, refused]);

  /** Adds the notices among the loaded messages, up to `last`. Only the log has them. */
  async function recall(conversation: Conversation, last: number) {
    const first = conversation.cursor ? conversation.entries[0].seq : 0;
    const after = Math.max(first, last - NOTICED_EVENTS);
    for (const event of await between(session, after, last)) conversation.notice(event);
    redraw();
  }
  useLoad(async () => conversation && recall(conversation, conversation.head), [conversation]);

  async function earlier() {
    const last = conversation!.entries[0].seq;
    const page = await session.transcript({ before: conversation!.cursor, limit: EARLIER_PAGE });
    conversation!.add(...page.messages);
    conversation!.cursor = page.cursor;
    redraw();
    await recall(conversation!, last);
  }
  const summary = status.data?.summary ?? opened.data?.summary;
  const resume = () => setRefused(undefined);
  return { opened, conversation, summary, status, lost, refused, resume, earlier };
}

export async function between(session: Session, after: number, last: number) {
  const found: DurableEvent[] = [];
  while (after < last) {
    const { events } = await session.log({ after, limit: Math.min(last - after, 1000) });
    if (!events.length) break;
    found.push(...events);
    after = events.at(-1)!.seq;
  }
  return found;
}

/** Runs `action` at most once every `ms`, and always after the last call. */
function throttled(action: () => void, ms: number) {
  let timer: number | undefined;
  return () => {
    timer ??= setTimeout(() => {
      timer = undefined;
      action();
    }, ms);
  };
}
