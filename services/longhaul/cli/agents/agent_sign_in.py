"""`longhaul agent sign-in` and `sign-out`."""

import sys

from longhaul.cli import exits, installations
from longhaul.cli.terminal import Keyboard, plain, print_json
from longhaul.client.agents import AgentProgram
from longhaul.settings import Settings
from longhaul_contracts.management import SignIn, SignInAction

_VIA = {
    "worker-key": "Signed in, with the workers' own key. It comes before any stored sign-in.",
    "stored": "Signed in, with a stored sign-in.",
    None: "Signed out.",
}


async def main(
    settings: Settings, provider: str, pool: str | None, action: SignInAction, as_json: bool
) -> int:
    async with installations.connect(settings, workers=1) as client:
        agent = client.agent(provider, pool=pool)
        if action != "start":
            show(await (agent.cancel_sign_in if action == "cancel" else agent.sign_out)(), as_json)
            return 0
        state = await agent.sign_in()
        if state.state == "pending":
            show(state, as_json)
            state = await (_paste(agent) if state.needs_code else agent.wait_for_sign_in())
    show(state, as_json)
    return 0 if state.state == "signed-in" else exits.FAILED


async def _paste(agent: AgentProgram) -> SignIn:
    print("Code: ", end="", file=sys.stderr, flush=True)
    if not (code := await Keyboard().line()):
        raise exits.Failure("No code was given. Run this again to go on with the same sign-in.")
    return await agent.paste_code(code)


def show(state: SignIn, as_json: bool) -> None:
    if as_json:
        print_json(state.model_dump(exclude_none=True))
        return
    if state.state != "pending":
        lines = [_VIA[state.via], state.error]
    else:
        lines = [
            f"A sign-in is pending until {state.expires_at}.",
            state.url and f"Open {state.url}",
            state.user_code and f"Enter the code {state.user_code} there.",
            "Paste back the code that it shows." if state.needs_code else None,
        ]
    print(plain("\n".join(filter(None, lines))), flush=True)
