"""Opening a 10,000-event session in Chromium, from the navigation to its last message on screen."""

from playwright.async_api import async_playwright

from longhaul import Client
from longhaul.client import tokens
from longhaul.settings import Settings
from longhaul_contracts import events
from tests.bench.figures import Figure
from tests.console.browser import launch
from tests.core import story
from tests.log.writing import bound, said, writer

EVENTS = 10_000
TEXT = "Some **Markdown**, with `code` and a list:\n\n" + "- one more line of it\n" * 45
LAST = "That is all."
# Resolves in the task after the frame that first draws the last message.
SHOWN = f"""window.shown = new Promise((resolve) => {{
  const look = () => [...document.querySelectorAll(".message")].at(-1)?.innerText === "{LAST}"
    ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(look);
  requestAnimationFrame(look);
}})"""


def talk(turn):
    """Each call differs, or a guard would block the session."""
    for number in range(30):
        call = f"{turn}-{number}"
        yield said(TEXT, turn)
        yield story.call(call, turn=turn, command=f"cat {call}")
        yield events.ToolCompleted(
            turn_id=turn, tool_call_id=call, status="ok", output=f"{call}\n{TEXT}"
        )


async def opening(stack, rounds):
    """Run it on a stack with no workers, as the session's events are written here."""
    address, samples = stack.address, []
    settings = Settings(nats_url=address.nats_url, postgres_url=address.postgres_url)
    async with Client(address.nats_url) as client, writer(settings) as write:
        token = await tokens.create(client, "bench", ["read", "write"])
        state = await write(bound(allow=["*"]))
        while state.head < EVENTS:
            turn = f"t{state.turns + 1}"
            inputs = (*talk(turn), said(LAST, turn), story.ended(turn))
            state = await write(story.prompt(turn), story.attach("w"), *inputs)
            assert f"t{state.turns}" == turn, "the prompt was refused"
    async with async_playwright() as playwright, await launch(playwright) as browser:
        for _ in range(rounds):
            async with await browser.new_context() as context:
                page = await context.new_page()
                await page.add_init_script(f"localStorage['longhaul.token'] = '{token}'; {SHOWN}")
                await page.goto(f"{address.http_url}/#/sessions/s", wait_until="commit")
                samples.append(await page.evaluate("window.shown"))
    return [Figure("console: open a 10,000-event session", samples, "ms", at_most=1000)]
