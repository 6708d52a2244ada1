/** Who is signed in, and how a view loads data and acts. */
import type { Longhaul, ReplyOf } from "longhaul-client";
import { createContext } from "preact";
import { useContext, useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

export const POLL_MS = 2000;

export const Access = createContext<{ api: Longhaul; me: ReplyOf<"/api/me", "get"> }>(null!);

export function useAccess() {
  const { api, me } = useContext(Access);
  const may = (scope: "write" | "approve") => me.scopes.includes(scope);
  return { api, me, may };
}

export interface Loaded<T> {
  data?: T;
  error?: Error;
  reload: () => void;
}

/**
 * Loads when `inputs` change and, given `everyMs`, again while the tab is in view. The last data
 * stays until newer data comes. Loads never overlap, and those asked for meanwhile become one.
 */
export function useLoad<T>(load: () => Promise<T>, inputs: unknown[], everyMs?: number): Loaded<T> {
  const [state, setState] = useState<{ data?: T; error?: Error }>({});
  const job = useRef({ load, busy: false, again: false }).current;
  job.load = load;
  async function reload() {
    job.again = true;
    if (job.busy) return;
    job.busy = true;
    while (job.again) {
      job.again = false;
      await job.load().then(
        (data) => setState({ data }),
        (error) => setState(({ data }) => ({ data, error })),
      );
    }
    job.busy = false;
  }
  // A layout effect, so that the request does not wait for a frame to be drawn.
  useLayoutEffect(() => {
    reload();
    const timer = everyMs && setInterval(() => document.hidden || job.busy || reload(), everyMs);
    return () => {
      job.again = false;
      clearInterval(timer);
    };
  }, inputs);
  return { ...state, reload };
}

/** Runs what a button does, one at a time, and keeps its error. */
export function useAction() {
  const [state, setState] = useState<{ busy?: boolean; error?: Error }>({});
  async function run(action: () => Promise<unknown>) {
    if (state.busy) return;
    setState({ busy: true });
    await action().then(
      () => setState({}),
      (error) => setState({ error }),
    );
  }
  return { ...state, run };
}

/** Reads a value again whenever the window fires `event`. */
export function useWindow<T>(event: string, read: () => T): T {
  const [value, setValue] = useState(read);
  useEffect(() => {
    const update = () => setValue(read());
    addEventListener(event, update);
    update();
    return () => removeEventListener(event, update);
  }, []);
  return value;
}

/** Follows a query's cursor to its end, or until `enough` rows are in hand. */
export async function pages<Page extends { cursor?: unknown }, Row>(
  ask: (cursor: Page["cursor"]) => Promise<Page>,
  pick: (page: Page) => Row[],
  enough = Infinity,
) {
  const rows: Row[] = [];
  let cursor: Page["cursor"] = undefined;
  do {
    const page = await ask(cursor);
    rows.push(...pick(page));
    cursor = page.cursor;
  } while (cursor && rows.length < enough);
  return { rows, more: Boolean(cursor) };
}
