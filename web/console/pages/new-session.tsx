/** Starts a session. */
import { sessionHref } from "../format";
import { useAccess, useAction, useLoad } from "../hooks";
import { Pending, Problem } from "../parts/basics";
import { useState } from "preact/hooks";

const POLICIES = {
  "Ask before anything but reading": { allow: ["read", "search"] },
  "Ask before every call": {},
  "Allow every call": { allow: ["*"] },
};

export function NewSession() {
  const { api } = useAccess();
  const choices = useLoad(() => api.agents(), []);
  const [picked, setPicked] = useState<string>();
  const { busy, error, run } = useAction();
  const { agents = [], providers = [] } = choices.data ?? {};
  const agent =
    picked ?? agents[0]?.name ?? (providers.includes("claude") ? "claude" : providers[0]);
  // An agent folder brings its own policy and budget.
  const folder = agents.find((each) => each.name === agent);

  function submit(event: SubmitEvent) {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    const field = (name: string) => String(form.get(name) ?? "").trim() || undefined;
    const [url, usd] = [field("repository"), field("usd")];
    run(async () => {
      const session = await api.open({
        sessionId: field("name"),
        agent: folder ? agent : { provider: agent, model: field("model") },
        policy: POLICIES[field("policy") as keyof typeof POLICIES],
        budget: usd ? { session: { usd: Number(usd) } } : undefined,
        repositories: url ? [{ root: "repository", url }] : undefined,
      });
      location.hash = sessionHref(session.id);
    });
  }
  return (
    <div class="page narrow">
      <h1>New session</h1>
      <Pending of={choices} />
      {choices.data && (
        <form class="card stack" onSubmit={submit}>
          <label>
            Agent
            <select value={agent} onChange={(event) => setPicked(event.currentTarget.value)}>
              {agents.length > 0 && (
                <optgroup label="Agent folders">
                  {agents.map(({ name }) => (
                    <option value={name}>{name}</option>
                  ))}
                </optgroup>
              )}
              <optgroup label="Providers">
                {providers.map((name) => (
                  <option value={name}>{name}</option>
                ))}
              </optgroup>
            </select>
            {folder?.description && <small>{folder.description}</small>}
          </label>
          <label>
            Name
            <input
              name="name"
              maxLength={512}
              placeholder="Made up if left empty"
              autocomplete="off"
            />
          </label>
          {!folder && (
            <>
              <label>
                Permissions
                <select name="policy">
                  {Object.keys(POLICIES).map((each) => (
                    <option>{each}</option>
                  ))}
                </select>
              </label>
              <label>
                Repository
                <input name="repository" placeholder="A git URL to clone (optional)" />
              </label>
              <div class="row">
                <label class="grow">
                  Model
                  <input name="model" placeholder="The agent's default" />
                </label>
                <label class="grow">
                  Budget in USD
                  <input name="usd" type="number" min="0.01" step="any" placeholder="No limit" />
                </label>
              </div>
            </>
          )}
          <Problem error={error} />
          <div class="row">
            <a class="button push" href="#/">
              Cancel
            </a>
            <button class="primary" disabled={busy}>
              Start session
            </button>
          </div>
        </form>
      )}
    </div>
  );
}
