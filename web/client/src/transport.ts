/** Sends requests to the gateway, and sends them again when that is safe and may help. */

export interface ClientOptions {
  /** The gateway's address, such as `http://127.0.0.1:8700`. */
  url: string | URL;
  /** A bearer token, or a function that gives a fresh one for each request. */
  token: string | (() => string | Promise<string>);
  /** How often a request is sent again after a fault that may pass. 5 by default. */
  retries?: number;
  /** How long one attempt may take. 60 s by default. Files and runs have no limit. */
  timeoutMs?: number;
}

export interface CallOptions {
  signal?: AbortSignal;
  /** Makes a write take effect once across calls. Within one call, a random key does that. */
  idempotencyKey?: string;
}

export type Query = Record<string, string | number | boolean | string[] | undefined>;

export interface Call extends CallOptions {
  query?: Query;
  body?: unknown;
  /** It may rightly take any time. */
  patient?: boolean;
}

/** A problem that the gateway reported or, with `status` 0, a failure to reach it. */
export class LonghaulError extends Error {
  override name = "LonghaulError";

  constructor(
    message: string,
    readonly status: number,
    readonly code: string,
    readonly retryAfterMs = 0,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  /** Whether the same request may succeed later. */
  get retryable(): boolean {
    return [0, 408, 429, 502, 503, 504].includes(this.status);
  }
}

const UNAVAILABLE = "longhaul.unavailable";
const LONGEST_PAUSE_MS = 5000;

export class Transport {
  readonly #root: URL;
  readonly #options: ClientOptions;

  constructor(options: ClientOptions) {
    this.#root = new URL("api/", String(options.url).replace(/\/*$/, "/"));
    this.#options = options;
  }

  json<T>(method: string, path: string, call: Call = {}): Promise<T> {
    return this.read(method, path, call, (response) => response.json());
  }

  /** Reading the body is part of an attempt, so a reply that is cut short is asked for again. */
  async read<T>(
    method: string,
    path: string,
    call: Call,
    take: (response: Response) => Promise<T>,
  ): Promise<T> {
    const { retries = 5, timeoutMs = 60_000 } = this.#options;
    const idempotencyKey = method === "GET" ? undefined : (call.idempotencyKey ?? randomKey());
    for (let attempt = 0; ; attempt++) {
      const limit = new Deadline(call.signal);
      try {
        if (!call.patient) limit.set(timeoutMs);
        const response = await this.send(method, path, {
          ...call,
          idempotencyKey,
          signal: limit.signal,
        });
        return await take(response).catch(unreachable);
      } catch (error) {
        call.signal?.throwIfAborted();
        if (!mayPass(error) || attempt >= retries) throw error;
        await backOff(attempt, error, call.signal);
      } finally {
        limit.close();
      }
    }
  }

  /** One attempt. */
  async send(
    method: string,
    path: string,
    { query, body, idempotencyKey, signal }: Call,
  ): Promise<Response> {
    const url = new URL(path, this.#root);
    for (const [name, values] of Object.entries(query ?? {}))
      for (const value of [values ?? []].flat()) url.searchParams.append(name, String(value));
    const { token } = this.#options;
    const headers = new Headers({
      Authorization: `Bearer ${typeof token === "string" ? token : await token()}`,
    });
    if (idempotencyKey) headers.set("Idempotency-Key", idempotencyKey);
    const bytes = body instanceof Blob;
    if (body) headers.set("Content-Type", bytes ? "application/octet-stream" : "application/json");
    const request = { method, headers, signal, body: bytes ? body : JSON.stringify(body) };
    const response = await fetch(url, { ...request, cache: "no-store" }).catch(unreachable);
    if (response.ok) return response;
    // A proxy's error page is not a problem document.
    const problem = await response.json().catch(() => null);
    throw new LonghaulError(
      problem?.detail ?? `The gateway answered ${response.status} ${response.statusText}.`,
      response.status,
      problem?.code ?? UNAVAILABLE,
      1000 * Number(response.headers.get("Retry-After")) || 0,
    );
  }
}

/** A signal that aborts with its parent, when its time runs out, or when it is closed. */
export class Deadline {
  readonly #controller = new AbortController();
  readonly #abort = () => this.#controller.abort();
  readonly signal = this.#controller.signal;
  #timer?: ReturnType<typeof setTimeout>;

  constructor(private readonly parent?: AbortSignal) {
    parent?.throwIfAborted();
    parent?.addEventListener("abort", this.#abort);
  }

  set(ms: number): void {
    this.#timer = setTimeout(this.#abort, ms);
  }

  clear(): void {
    clearTimeout(this.#timer);
  }

  close(): void {
    this.clear();
    this.parent?.removeEventListener("abort", this.#abort);
    this.#abort();
  }
}

export function unreachable(cause?: unknown): never {
  throw new LonghaulError("The gateway cannot be reached.", 0, UNAVAILABLE, 0, { cause });
}

export function mayPass(error: unknown): error is LonghaulError {
  return error instanceof LonghaulError && error.retryable;
}

/** The pause is jittered, so that clients who lost one gateway don't all return at once. */
export async function backOff(attempt: number, error: LonghaulError, signal?: AbortSignal) {
  const pause = new Deadline(signal);
  pause.set(
    error.retryAfterMs + Math.min(250 * 2 ** attempt, LONGEST_PAUSE_MS) * (1 - Math.random() / 2),
  );
  await new Promise((resolve) => pause.signal.addEventListener("abort", resolve));
  pause.close();
}

/** `randomUUID` would be missing on a page served over plain HTTP. */
function randomKey(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) =>
    byte.toString(16).padStart(2, "0"),
  ).join("");
}
