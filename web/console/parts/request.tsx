/** An open permission or question, with the means to answer it. */
import type { Answer, Approval, Protocol } from "longhaul-client";
import { useState } from "preact/hooks";
import { moment, sessionHref } from "../format";
import { useAccess, useAction, useLoad } from "../hooks";
import { Pending, Problem, When } from "./basics";
import { Exact } from "./text";
import { ToolInput } from "./tool-input";

type Asked = Protocol["InputRequested"];

/** The second half of a double click could land on the next request's button. */
const once = (event: MouseEvent) => event.detail > 1 && event.stopPropagation();

export function Request({
  approval,
  linked,
  answered,
}: {
  approval: Approval;
  linked?: boolean;
  answered: () => void;
}) {
  const { api, may } = useAccess();
  const session = api.session(approval.sessionId);
  // Nobody may decide on a request that was cut short.
  const whole = useLoad(
    async () => (approval.overflow ? session.payload<Asked>(approval.seq) : null),
    [],
  );
  const request = approval.overflow ? whole.data : approval;
  const { busy, error, run } = useAction();
  const [note, setNote] = useState("");
  const [chosen, setChosen] = useState<Record<string, string[]>>({});
  const send = (answer: Answer) =>
    run(() =>
      session
        .answer(approval.requestId, { ...answer, note: note.trim() || undefined })
        .then(answered),
    );
  const permission = approval.kind === "permission";

  return (
    <section class="card request stack" aria-label={permission ? "Permission request" : "Question"}>
      <header class="row">
        <h2>
          {permission ? (
            <>
              Allow <Exact text={approval.tool?.name ?? "this call"} />?
            </>
          ) : (
            "The agent asks"
          )}
        </h2>
        <span class="muted push">
          {linked && (
            <>
              <a href={sessionHref(session.id)}>
                <Exact text={session.id} />
              </a>{" "}
              ·{" "}
            </>
          )}
          <When time={approval.askedAt} />
          {approval.expiresAt && ` · expires ${moment(approval.expiresAt)}`}
        </span>
      </header>
      {!request ? (
        <Pending of={whole} />
      ) : permission ? (
        <Call request={request} />
      ) : (
        request.questions.map((question) => (
          <Question
            question={question}
            choose={(answer) => setChosen((all) => ({ ...all, [question.id]: answer }))}
          />
        ))
      )}
      <Problem error={error} />
      {!may("approve") ? (
        <p class="muted">Answering needs a token with the approve scope.</p>
      ) : (
        request && (
          <div class="row">
            <input
              class="grow"
              aria-label="Note for the agent"
              placeholder="Add a note (optional)"
              value={note}
              onInput={(event) => setNote(event.currentTarget.value)}
            />
            {permission ? (
              <div class="row push" onClickCapture={once}>
                <button disabled={busy} onClick={() => send({ decision: "deny" })}>
                  Deny
                </button>
                <button
                  disabled={busy}
                  title="Also allows this tool with exactly this input for the rest of the session"
                  onClick={() => send({ decision: "allow-always" })}
                >
                  Always allow
                </button>
                <button disabled={busy} class="primary" onClick={() => send({ decision: "allow" })}>
                  Allow
                </button>
              </div>
            ) : (
              <button
                class="primary"
                disabled={busy || !request.questions.every(({ id }) => chosen[id]?.length)}
                onClick={() => send({ answers: chosen })}
              >
                Answer
              </button>
            )}
          </div>
        )
      )}
    </section>
  );
}

function Call({ request: { tool, reason, places } }: { request: Asked }) {
  const elsewhere = Object.entries(places?.paths ?? {}).filter(
    ([named, real]) => real !== named && real !== `${places!.folder}/${named}`,
  );
  return (
    <>
      {reason && (
        <p class="muted">
          <Exact text={reason} />
        </p>
      )}
      {tool && <ToolInput {...tool} />}
      {elsewhere.map(([named, real]) => (
        <p class="muted">
          <code>
            <Exact text={named} />
          </code>{" "}
          leads to{" "}
          <code>
            <Exact text={real} />
          </code>
        </p>
      ))}
    </>
  );
}

function Question({
  question,
  choose,
}: {
  question: Protocol["Question"];
  choose: (answer: string[]) => void;
}) {
  const many = question.multiSelect;
  const [{ picked, typed }, setState] = useState({ picked: [] as string[], typed: "" });
  function update(picked: string[], typed: string) {
    setState({ picked, typed });
    choose(typed.trim() ? [...picked, typed] : picked);
  }
  function pick(label: string) {
    if (!many) return update([label], "");
    update(
      picked.includes(label) ? picked.filter((each) => each !== label) : [...picked, label],
      typed,
    );
  }
  return (
    <fieldset class="stack">
      <legend>
        <Exact text={question.text} />
      </legend>
      {question.options.map(({ label, description }) => (
        <label class="option">
          <input
            {...({ type: many ? "checkbox" : "radio" } as { type: "radio" })}
            checked={picked.includes(label)}
            onChange={() => pick(label)}
          />
          <span>
            <Exact text={label} />{" "}
            {description && description !== label && (
              <small>
                <Exact text={description} />
              </small>
            )}
          </span>
        </label>
      ))}
      <input
        aria-label="Your own answer"
        placeholder="Your own answer"
        value={typed}
        onInput={(event) => update(many ? picked : [], event.currentTarget.value)}
      />
    </fieldset>
  );
}
