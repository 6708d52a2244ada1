/** The tenant's sessions, newest first. */
import type { Summary } from "longhaul-client";
import { useState } from "preact/hooks";
import { cost, count, sessionHref, tokens } from "../format";
import { pages, POLL_MS, useAccess, useLoad } from "../hooks";
import { Empty, Pending, State, When } from "../parts/basics";
import { Exact } from "../parts/text";

const PAGE = 50;
const STATES = ["running", "waiting", "starting", "idle", "stopped", "error"];

export function Sessions() {
  const { api, may } = useAccess();
  const [state, setState] = useState<Summary["state"]>();
  const [wanted, setWanted] = useState(PAGE);
  const limit = Math.min(wanted, 500);
  const list = useLoad(
    () =>
      pages(
        (cursor?: number) => api.sessions({ state, limit, cursor }),
        (page) => page.sessions,
        wanted,
      ),
    [state, wanted],
    POLL_MS,
  );
  const sessions = list.data?.rows;
  return (
    <div class="page">
      <header class="row">
        <h1 class="grow">Sessions</h1>
        <select
          aria-label="State"
          onChange={(event) => setState((event.currentTarget.value || undefined) as typeof state)}
        >
          <option value="">All states</option>
          {STATES.map((each) => (
            <option>{each}</option>
          ))}
        </select>
        {may("write") && (
          <a class="button primary" href="#/new">
            New session
          </a>
        )}
      </header>
      <Pending of={list} />
      {sessions?.length === 0 &&
        (state ? (
          <Empty title={`No session's state is ${state}`} />
        ) : (
          <Empty title="No sessions yet">
            Start one here, or with <code>longhaul run</code>. It goes on when you close this page.
          </Empty>
        ))}
      {!!sessions?.length && (
        <table class="card list">
          <thead>
            <tr>
              <th>Session</th>
              <th>State</th>
              <th class="wide">Agent</th>
              <th class="wide number">Turns</th>
              <th class="wide number">Tokens</th>
              <th class="number">Cost</th>
              <th class="wide number">Updated</th>
            </tr>
          </thead>
          <tbody>
            {sessions.map((each) => (
              <tr key={each.sessionId}>
                <td class="name">
                  <a href={sessionHref(each.sessionId)}>
                    <Exact text={each.sessionId} />
                  </a>
                  <small>
                    {Object.entries(each.labels)
                      .map((pair) => pair.join("="))
                      .join(" · ")}
                  </small>
                </td>
                <td>
                  <State of={each} />
                </td>
                <td class="wide">
                  {each.provider}
                  <small>{each.model}</small>
                </td>
                <td class="wide number">{each.turns}</td>
                <td class="wide number">{count(tokens(each.usage))}</td>
                <td class="number">{cost(each.usage)}</td>
                <td class="wide number muted">
                  <When time={each.updatedAt} />
                </td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
      {list.data?.more && (
        <button class="centre" onClick={() => setWanted(wanted + PAGE)}>
          Show older sessions
        </button>
      )}
    </div>
  );
}
