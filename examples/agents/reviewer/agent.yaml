# yaml-language-server: $schema=../../../contracts/editors/agent.schema.json
description: Reviews the changes in a working folder, with nobody watching.
provider: claude

policy:
  allow: [read(**), search(**), shell(git status), shell(git diff), shell(git diff --staged)]
  deny: [edit, fetch, read(**/.env*)]
  unattended: true

budget:
  turn: { steps: 60, seconds: 600 }
  session: { usd: 2 }

guards:
  stagnation: { warn: 2, block: 4 }
