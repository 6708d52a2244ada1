"""Stands in for `claude auth login`, which talks to no service but its makers' own."""

import json
import os
import sys
import urllib.request
from pathlib import Path

if refresh_token := os.environ.get("CLAUDE_CODE_OAUTH_REFRESH_TOKEN"):
    path, given = "renew", {"refresh_token": refresh_token}
else:
    print("If the browser didn't open, visit:\nhttps://example.com/authorize?state=1", flush=True)
    path, given = "paste", {"code": input("Paste code here if prompted > ")}
try:
    url = f"{os.environ['CODEX_APP_SERVER_LOGIN_ISSUER']}/{path}"
    with urllib.request.urlopen(url, json.dumps(given).encode()) as response:
        issued = json.load(response)
except OSError:
    sys.exit(f"Couldn't log in with {given}")
saved = {
    "accessToken": issued["access_token"],
    "refreshToken": issued["refresh_token"],
    "expiresAt": issued["expires_at"] * 1000,
    "scopes": ["user:inference"],
}
folder = Path(os.environ["CLAUDE_CONFIG_DIR"])
folder.mkdir(exist_ok=True)
(folder / ".credentials.json").write_text(json.dumps({"claudeAiOauth": saved}))
