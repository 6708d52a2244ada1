/** Follows a session's events across any number of connections. */
import { createParser } from "eventsource-parser";
import {
  backOff,
  Deadline,
  type LonghaulError,
  mayPass,
  type Transport,
  unreachable,
} from "./transport.js";
import type { Protocol, SessionEvent } from "./types.js";

export interface EventsOptions {
  /** Start after this seq. 0 by default. */
  after?: number;
  /** Also give deltas and heartbeats. */
  live?: boolean;
  /** Ends the iteration quietly. */
  signal?: AbortSignal;
  /** A connection that says nothing for this long is replaced. The gateway speaks every 15 s. */
  silenceMs?: number;
  /** Called with nothing when a connection opens, and with the cause when one fails. */
  onConnection?: (error?: LonghaulError) => void;
}

export type Frame = Protocol["DurableEvent" | "EphemeralEvent"];

export function fromFrame(frame: Frame): SessionEvent {
  const seq = "seq" in frame ? frame.seq : undefined;
  return { seq, occurredAt: frame.occurredAt, ...frame.body } as SessionEvent;
}

export async function* follow(
  transport: Transport,
  path: string,
  options: EventsOptions,
): AsyncGenerator<SessionEvent, void> {
  const { live, signal, silenceMs = 40_000, onConnection } = options;
  let after = options.after ?? 0;
  for (let failures = 0; !signal?.aborted; failures++) {
    const silence = new Deadline(signal);
    try {
      silence.set(silenceMs);
      const query = { after, live, follow: true };
      const response = await transport.send("GET", path, { query, signal: silence.signal });
      onConnection?.();
      for await (const event of read(response, silence, silenceMs)) {
        if (signal?.aborted) return;
        if (event.seq !== undefined) {
          if (event.seq <= after) continue;
          if (event.seq > after + 1) break;
          after = event.seq;
        }
        failures = 0;
        yield event;
      }
      unreachable();
    } catch (error) {
      if (signal?.aborted) return;
      if (!mayPass(error)) throw error;
      onConnection?.(error);
      await backOff(failures, error, signal);
    } finally {
      silence.close();
    }
  }
}

/** Only waiting for the network counts as silence: the consumer may take its time. */
async function* read(response: Response, silence: Deadline, silenceMs: number) {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  const events: SessionEvent[] = [];
  const parser = createParser({ onEvent: ({ data }) => events.push(fromFrame(JSON.parse(data))) });
  for (;;) {
    const { done, value } = await reader.read().catch(unreachable);
    silence.clear();
    if (done) return;
    parser.feed(value);
    yield* events.splice(0);
    silence.set(silenceMs);
  }
}
