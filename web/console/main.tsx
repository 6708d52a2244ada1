/** Signs in, and shows the console. */
import { Longhaul, LonghaulError } from "longhaul-client";
import { render } from "preact";
import { useMemo } from "preact/hooks";
import { App } from "./app";
import { Access, useLoad } from "./hooks";
import { Logo, Pending } from "./parts/basics";

const KEY = "longhaul.token";

function start(refusal?: string) {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked) {
    localStorage.setItem(KEY, linked);
    history.replaceState(null, "", "#/");
  }
  const token = localStorage.getItem(KEY);
  render(
    token ? <SignedIn key={token} token={token} /> : <SignIn refusal={refusal} />,
    document.body,
  );
}

function signOut(refusal?: string) {
  localStorage.removeItem(KEY);
  if (!refusal) sessionStorage.clear();
  start(refusal);
}

function SignedIn({ token }: { token: string }) {
  const url = new URL(".", location.href);
  const api = useMemo(() => new Longhaul({ url, token, retries: 2 }), []);
  const me = useLoad(() => api.me().catch(leaveIfRefused), [], 10_000);
  const access = useMemo(() => me.data && { api, me: me.data }, [JSON.stringify(me.data)]);
  function leaveIfRefused(error: Error): never {
    const refused = error instanceof LonghaulError && [401, 403].includes(error.status);
    if (refused && localStorage.getItem(KEY) === token) signOut(error.message);
    throw error;
  }
  if (!access)
    return (
      <main class="gate">
        <Pending of={me} />
        {me.error && <button onClick={() => signOut()}>Use another token</button>}
      </main>
    );
  return (
    <Access.Provider value={access}>
      <App signOut={() => signOut()} />
    </Access.Provider>
  );
}

function SignIn({ refusal }: { refusal?: string }) {
  function submit(event: SubmitEvent) {
    event.preventDefault();
    const typed = String(new FormData(event.target as HTMLFormElement).get("token"));
    localStorage.setItem(KEY, typed.trim().replace(/^.*#token=/, ""));
    start();
  }
  return (
    <main class="gate">
      <form class="card stack" onSubmit={submit}>
        <h1 class="brand">
          <Logo /> longhaul
        </h1>
        <p class="muted">
          Open the link that <code>longhaul up</code> printed, or paste a token from{" "}
          <code>longhaul token create</code>.
        </p>
        {refusal && (
          <p class="notice bad" role="alert">
            {refusal}
          </p>
        )}
        <label>
          Token
          <input
            name="token"
            type="password"
            autocomplete="off"
            pattern="\s*[!-~]+\s*"
            required
            autofocus
          />
        </label>
        <button class="primary">Sign in</button>
      </form>
    </main>
  );
}

addEventListener("hashchange", () => location.hash.startsWith("#token=") && start());
addEventListener("storage", (event) => event.key === KEY && start());
document.documentElement.dataset.theme = localStorage.getItem("longhaul.theme") ?? "system";
document.body.replaceChildren();
start();
