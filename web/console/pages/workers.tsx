/** The workers that hold a lease, by pool. */
import { plural } from "../format";
import { POLL_MS, useAccess, useLoad } from "../hooks";
import { Empty, Pending } from "../parts/basics";

export function Workers() {
  const { api } = useAccess();
  const list = useLoad(() => api.workers(), [], POLL_MS);
  const workers = list.data?.workers ?? [];
  const pools = [...new Set(workers.map((each) => each.pool))].sort();
  return (
    <div class="page">
      <h1>Workers</h1>
      <Pending of={list} />
      {list.data && !workers.length && (
        <Empty title="No worker is running">
          Prompts are kept, and run once a worker joins their pool. <code>longhaul up</code> starts
          some.
        </Empty>
      )}
      {pools.map((pool) => {
        const members = workers.filter((each) => each.pool === pool);
        return (
          <section class="stack">
            <h2>
              Pool {pool} <span class="muted">· {plural(members.length, "worker")}</span>
            </h2>
            <div class="tiles">
              {members.map(({ name, sessions, slots }) => (
                <div class="card stack" key={name}>
                  <strong>{name}</strong>
                  <progress value={sessions} max={slots} aria-label="Slots in use" />
                  <span class="muted">
                    {plural(sessions, "session")} of yours, {plural(slots, "slot")}
                  </span>
                </div>
              ))}
            </div>
          </section>
        );
      })}
    </div>
  );
}
