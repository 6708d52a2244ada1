/** Where a prompt is written. What is typed survives a failure to send, and a reload. */
import type { LonghaulError, Protocol, Session } from "longhaul-client";
import { useMemo, useRef, useState } from "preact/hooks";
import { size } from "../format";
import { useAction } from "../hooks";
import { Action, Icon, Problem } from "../parts/basics";

const ATTACHMENT_BYTES = 100 * 2 ** 20;

export function Composer({
  session,
  busy,
  sent,
}: {
  session: Session;
  busy: boolean;
  sent: () => void;
}) {
  const key = `longhaul.draft.${session.id}`;
  const [text, setText] = useState(() => sessionStorage.getItem(key) ?? "");
  const [files, setFiles] = useState<File[]>([]);
  const picker = useRef<HTMLInputElement>(null);
  const sending = useAction();
  // Sending the same words again after a lost reply must not prompt twice.
  // A refusal is remembered under its key, so that takes a new one.
  const [refusal, setRefusal] = useState<LonghaulError>();
  const attempt = useMemo(
    () => crypto.getRandomValues(new Uint32Array(4)).join("-"),
    [text, files, refusal],
  );
  const blank = !text.trim() && !files.length;

  function write(value: string) {
    setText(value);
    sessionStorage.setItem(key, value);
  }
  function attach(event: Event, added?: FileList | null) {
    if (!added?.length) return;
    event.preventDefault();
    setFiles([...files, ...added]);
    picker.current!.value = "";
  }
  function send(mode: Protocol["SendPrompt"]["mode"]) {
    if (blank) return;
    sending.run(async () => {
      const large = files.find((file) => file.size > ATTACHMENT_BYTES);
      if (large) throw new Error(`${large.name} is over the limit of ${size(ATTACHMENT_BYTES)}.`);
      const attachments = [];
      for (const file of files) attachments.push(await session.upload(file.name, file));
      await session
        .prompt(text, { mode, attachments }, { idempotencyKey: `${attempt}-${mode}` })
        .catch((error: LonghaulError) => {
          if (!error.retryable) setRefusal(error);
          throw error;
        });
      write("");
      setFiles([]);
      sent();
    });
  }
  function pressed(event: KeyboardEvent) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send(busy && (event.ctrlKey || event.metaKey) ? "steer" : "queue");
  }
  return (
    <>
      <Problem error={sending.error} />
      <div
        class="composer"
        onDragOver={(event) => event.preventDefault()}
        onDrop={(event) => attach(event, event.dataTransfer?.files)}
      >
        <textarea
          aria-label="Prompt"
          rows={1}
          placeholder={busy ? "Queue a prompt, or steer this turn" : "Ask the agent"}
          value={text}
          readOnly={sending.busy}
          onInput={(event) => write(event.currentTarget.value)}
          onKeyDown={pressed}
          onPaste={(event) => attach(event, event.clipboardData?.files)}
        />
        <div class="row">
          <input
            ref={picker}
            type="file"
            multiple
            hidden
            onChange={(event) => attach(event, event.currentTarget.files)}
          />
          <button
            class="quiet"
            aria-label="Attach files"
            title="Attach files"
            onClick={() => picker.current!.click()}
          >
            <Icon name="attach" />
          </button>
          {files.map((file) => (
            <button
              class="chip"
              aria-label={`Remove ${file.name}`}
              onClick={() => setFiles(files.filter((each) => each !== file))}
            >
              {file.name} <Icon name="close" />
            </button>
          ))}
          <span class="push" />
          {busy && blank && (
            <Action title="End this turn" run={() => session.interrupt()}>
              Interrupt
            </Action>
          )}
          {busy && !blank && (
            <>
              <button title="End this turn, and send this next" onClick={() => send("interrupt")}>
                Interrupt and send
              </button>
              <button
                title="Add this to the running turn (Ctrl+Enter)"
                onClick={() => send("steer")}
              >
                Steer
              </button>
            </>
          )}
          <button
            class="primary"
            title="Enter"
            disabled={blank || sending.busy}
            onClick={() => send("queue")}
          >
            {busy ? "Queue" : "Send"}
          </button>
        </div>
      </div>
    </>
  );
}
