// longhaul's plugin for OpenCode. The worker defines `given` ahead of it.

const shortened = (text) => {
  const data = Buffer.from(text)
  if (data.length <= given.most) return text
  const isInside = (at) => (data[at] & 0xc0) === 0x80
  let [end, start] = [given.head, data.length - given.tail]
  while (isInside(end)) end--
  while (isInside(start)) start++
  return data.subarray(0, end) + given.marker.replace("{}", start - end) + data.subarray(start)
}

const notices = async () => {
  const headers = { authorization: `Bearer ${given.token}` }
  const response = await fetch(given.notices, { method: "POST", headers }).catch(() => null)
  return response?.ok ? response.text() : ""
}

export const Guard = async () => {
  const asked = new Set()
  // By the id of the result that they follow.
  const told = new Map()
  return {
    event: async ({ event }) => {
      if (event.type === "permission.asked") asked.add(event.properties.tool?.callID)
    },
    // OpenCode asks only about the programs that it finds in a command, so `> file` would just run.
    "shell.env": async ({ callID }) => {
      if (!asked.delete(callID))
        throw new Error("Not run: it names no program to approve. Put `true;` ahead of it.")
    },
    // This comes before each request to the model, and changes nothing that OpenCode stores.
    "experimental.chat.messages.transform": async (_, { messages }) => {
      const isResult = (part) => part.type === "tool"
      const last = messages.at(-1)?.parts.findLast(isResult)
      const news = last && (await notices())
      if (news) told.set(last.id, `${told.get(last.id) ?? ""}\n\n${news}`)
      for (const part of messages.flatMap((each) => each.parts).filter(isResult)) {
        const field = part.state.status === "error" ? "error" : "output"
        const text = shortened(part.state[field] ?? "") + (told.get(part.id) ?? "")
        part.state = { ...part.state, [field]: text }
      }
    },
  }
}
