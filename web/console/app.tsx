/** The frame around every page, and which page an address shows. */
import { useEffect, useErrorBoundary, useRef, useState } from "preact/hooks";
import { pages, POLL_MS, useAccess, useLoad, useWindow } from "./hooks";
import { Approvals } from "./pages/approvals";
import { Costs } from "./pages/costs";
import { NewSession } from "./pages/new-session";
import { Sessions } from "./pages/sessions";
import { Workers } from "./pages/workers";
import { Empty, Icon, Logo, Problem } from "./parts/basics";
import { SessionPage } from "./session/page";

const SECTIONS = {
  sessions: "Sessions",
  approvals: "Approvals",
  workers: "Workers",
  costs: "Costs",
} as const;
const INBOX_SIZE = 100;

function route(hash: string): string[] {
  try {
    return hash.startsWith("#/") ? hash.slice(2).split("/").map(decodeURIComponent) : [];
  } catch {
    return ["unknown"];
  }
}

export function App({ signOut }: { signOut: () => void }) {
  const { api, me } = useAccess();
  const hash = useWindow("hashchange", () => location.hash);
  const [first, id, tab] = route(hash);
  const section = first || "sessions";
  const inbox = useLoad(
    () =>
      pages(
        (cursor?: string) => api.approvals({ cursor }),
        (page) => page.approvals,
        INBOX_SIZE,
      ),
    [section],
    POLL_MS,
  );
  const waiting = inbox.data?.rows.length
    ? `${inbox.data.rows.length}${inbox.data.more ? "+" : ""}`
    : "";
  const [crash, recover] = useErrorBoundary();
  const main = useRef<HTMLElement>(null);
  useEffect(() => {
    const name = id || SECTIONS[section as keyof typeof SECTIONS];
    document.title = `${waiting && `(${waiting}) `}${name ? `${name} · ` : ""}longhaul`;
  }, [waiting, section, id]);
  useEffect(() => {
    if (crash) recover();
    if (!main.current!.contains(document.activeElement)) main.current!.focus();
  }, [hash]);

  function page() {
    switch (section) {
      case "sessions":
        return id ? <SessionPage key={id} id={id} tab={tab ?? ""} /> : <Sessions />;
      case "new":
        return <NewSession />;
      case "approvals":
        return <Approvals inbox={inbox} />;
      case "workers":
        return <Workers />;
      case "costs":
        return <Costs />;
      default:
        return (
          <Empty title="There is no such page">
            <a href="#/">See the sessions</a>
          </Empty>
        );
    }
  }
  return (
    <div class="app">
      <aside>
        <a class="brand" href="#/">
          <Logo /> longhaul
        </a>
        <nav aria-label="Main">
          {Object.entries(SECTIONS).map(([name, label]) => (
            <a href={`#/${name}`} aria-current={name === section ? "page" : undefined}>
              <Icon name={name as keyof typeof SECTIONS} /> {label}
              {name === "approvals" && waiting && <span class="count">{waiting}</span>}
            </a>
          ))}
        </nav>
        <footer>
          <span class="who" title={`May ${me.scopes.join(", ")}`}>
            {me.name}
            <small>{me.tenant}</small>
          </span>
          <Theme />
          <button class="quiet" onClick={signOut} aria-label="Sign out" title="Sign out">
            <Icon name="leave" />
          </button>
        </footer>
      </aside>
      <main ref={main} tabIndex={-1}>
        {crash ? (
          <div class="page">
            <Problem error={crash} />
          </div>
        ) : (
          page()
        )}
      </main>
    </div>
  );
}

function Theme() {
  const root = document.documentElement.dataset;
  const [theme, setTheme] = useState(root.theme);
  const next = theme === "system" ? "dark" : theme === "dark" ? "light" : "system";
  const label = `Theme: ${theme}. Switch to ${next}`;
  function change() {
    localStorage.setItem("longhaul.theme", (root.theme = next));
    setTheme(next);
  }
  return (
    <button class="quiet" onClick={change} aria-label={label} title={label}>
      <Icon name="theme" />
    </button>
  );
}
