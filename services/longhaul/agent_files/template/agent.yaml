# yaml-language-server: $schema=.schemas/agent.schema.json
description: Makes small changes, and asks before anything else.
provider: claude # or codex, acp:NAME, muse
# model: sonnet

# Deny beats approve, which beats allow. A call that matches nothing asks.
# `longhaul policy check --agent FOLDER 'git push'` explains a decision.
policy:
  allow:
    - read(**) # anything in the working folder
    - search(**)
    - shell(git status)
    - shell(ls)
  deny:
    - shell(sudo *)
    - shell(rm *)
    - shell(git push *)
    - read(**/.env*)

# The agent is warned at 80% of a limit, and stopped at it.
budget:
  turn: { steps: 100, seconds: 600 }
  session: { tokens: 5000000 }
