// longhaul's plugin that tells the worker how OpenCode's requests to its model fare, and which MCP
// servers have failed. ACP has no word for either. reports.py reads these notifications.

const MARK = "x-longhaul-model"
const ALIVE_MS = 250
const QUOTED_CHARS = 4000
// What the streams of Anthropic, OpenAI (both APIs) and Gemini have at a call, an end and an error.
const CALL = /"type": ?"(tool_use|function_call|custom_tool_call)"|"tool_calls": ?\[|"functionCall": ?\{/
const END = /"type": ?"(message_stop|response\.(completed|incomplete))"|"finish_?[rR]eason": ?"|^data: ?\[DONE\]/m
const ERROR = /^event: ?(error|response\.failed)\s*$|^data: ?\{ ?("error": ?\{|"type": ?"(error|response\.failed)")/m
const PASSING = /overloaded|api_error|server_error|rate_limit|unavailable/i
const SPENT = /insufficient_quota|usage_limit_reached/

const tell = (what, params = {}) => {
  const frame = { jsonrpc: "2.0", method: "_longhaul/report", params: { what, ...params } }
  process.stdout.write(JSON.stringify(frame) + "\n")
}

const failed = (message, more = {}) => tell("failed", { message: message.slice(0, QUOTED_CHARS), ...more })

async function* events(body) {
  const decoder = new TextDecoder()
  let [rest, toldAt] = ["", 0]
  for await (const chunk of body) {
    if (Date.now() - toldAt > ALIVE_MS) {
      toldAt = Date.now()
      tell("alive")
    }
    const whole = (rest + decoder.decode(chunk, { stream: true })).split(/\r?\n\r?\n/)
    rest = whole.pop()
    yield* whole
  }
  yield rest
}

// OpenCode runs a call as soon as it has read it. If the stream then broke, it would ask again with
// no trace of the call, and run it twice. So calls are passed on only once their reply is whole.
async function* guarded(body, signal) {
  const held = []
  let [whole, cause] = [false, "it ended early"]
  try {
    for await (const event of events(body)) {
      if (ERROR.test(event)) {
        if (PASSING.test(event) && !SPENT.test(event)) failed(event)
        return yield event
      }
      whole ||= END.test(event)
      if (held.length || CALL.test(event)) held.push(event)
      // A comment keeps OpenCode from taking the stream for stalled.
      yield held.length ? ":" : event
    }
  } catch (error) {
    if (signal?.reason?.name === "AbortError") throw error
    cause = error.message
  }
  if (whole) return yield* held
  const message = `The model's reply broke off: ${cause}`
  failed(message)
  // OpenCode retries an error with this code.
  throw Object.assign(new Error(message), { code: "ECONNRESET" })
}

const streamOf = (texts) =>
  new ReadableStream({
    async pull(controller) {
      const { done, value } = await texts.next()
      if (done) controller.close()
      else controller.enqueue(Buffer.from(`${value}\n\n`))
    },
    cancel: () => void texts.return(),
  })

const watched = (fetch) => async (url, init) => {
  const headers = new Headers(init?.headers)
  if (!headers.has(MARK)) return fetch(url, init)
  headers.delete(MARK)
  tell("asking")
  const response = await fetch(url, { ...init, headers }).catch((error) => {
    if (error.name !== "AbortError") failed(`The model is out of reach: ${error.message}`)
    throw error
  })
  if (!response.ok) {
    const [text, { status, headers }] = [await response.text(), response]
    // OpenCode would take it for a rate limit.
    if (SPENT.test(text)) return new Response(text, { status: 402, headers })
    failed(text, { status, retryAfter: Number(headers.get("retry-after")) || 0 })
    return new Response(text, response)
  }
  if (!response.headers.get("content-type")?.includes("text/event-stream")) return response
  return new Response(streamOf(guarded(response.body, init.signal)), response)
}

export const Watch = async ({ client }) => {
  globalThis.fetch = Object.assign(watched(fetch), fetch)
  const failedServers = new Set()
  return {
    "chat.headers": async (_, { headers }) => {
      headers[MARK] = "1"
      for (const [server, { status, error }] of Object.entries((await client.mcp.status()).data ?? {})) {
        if (["connected", "disabled"].includes(status) || failedServers.has(server)) continue
        failedServers.add(server)
        tell("server-failed", { server, message: error ?? status })
      }
    },
    event: async ({ event }) => {
      const status = event.type === "session.status" && event.properties.status
      if (status?.type === "retry")
        tell("retrying", { message: status.message, seconds: Math.max(0, status.next - Date.now()) / 1000 })
    },
  }
}
