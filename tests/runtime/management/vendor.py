"""A mock of the makers' services: device codes, tokens that rotate, and the scripted model."""

import asyncio
import base64
import json
import time
import uuid

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from longhaul.scripted import anthropic, responses

USER_CODE = "ABCD-1234"
ACCOUNT = "account-1"
WHOLE_CODE = "the-code#the-state"


def jwt(**claims):
    about = {"chatgpt_account_id": ACCOUNT, "chatgpt_plan_type": "plus"}
    about["chatgpt_user_id"] = "user-1"
    claims = {"https://api.openai.com/auth": about, "jti": uuid.uuid4().hex, **claims}
    parts = (b'{"alg":"none"}', json.dumps(claims).encode(), uuid.uuid4().hex.encode())
    return ".".join(base64.urlsafe_b64encode(each).decode().rstrip("=") for each in parts)


class Vendor:
    def __init__(self):
        # The variables that point a program at this mock, once it is served.
        self.env = {}
        self.approved = False
        self.lifetime_seconds = 3600
        # Each is oldest first. Only the last refresh token works, and only once.
        self.access_tokens, self.refresh_tokens = [], []
        self.revoked = set()
        self.renewals = []
        # A renewal has revoked the earlier access tokens by the time that it waits for this.
        self.answering = asyncio.Event()
        self.answering.set()
        self.bearers = []
        self.requests = []
        routes = {
            "/api/accounts/deviceauth/usercode": self._user_code,
            "/api/accounts/deviceauth/token": self._poll,
            "/oauth/token": self._exchange,
            "/v1/api/codex/accounts/check": self._accounts,
            "/paste": self._paste,
            "/renew": self._renew,
            "/v1/messages": self._messages,
            "/v1/responses": self._responses,
        }
        self.app = Starlette(
            routes=[Route(*each, methods=["GET", "POST"]) for each in routes.items()]
        )

    def _issue(self):
        expires = int(time.time()) + self.lifetime_seconds
        self.access_tokens.append(jwt(exp=expires))
        self.refresh_tokens.append(f"refresh-{uuid.uuid4().hex}")
        return JSONResponse(
            {
                "id_token": jwt(email="ada@example.com"),
                "access_token": self.access_tokens[-1],
                "refresh_token": self.refresh_tokens[-1],
                "expires_at": expires,
            }
        )

    async def _user_code(self, _):
        return JSONResponse({"device_auth_id": "device", "user_code": USER_CODE, "interval": "1"})

    async def _poll(self, _):
        granted = {"authorization_code": "code", "code_challenge": "c", "code_verifier": "v"}
        return JSONResponse(granted) if self.approved else JSONResponse({}, 403)

    async def _exchange(self, _):
        return self._issue()

    async def _accounts(self, _):
        account = {
            "id": ACCOUNT,
            # Codex finishes no sign-in without an HTTPS origin. Nothing answers at this one.
            "workspace_backend_origin": self.env["HTTPS_PROXY"].replace("http", "https"),
            "account_routing_override": "NO_CONSTRAINT",
        }
        return JSONResponse({"accounts": [account]})

    async def _paste(self, request):
        whole = (await request.json())["code"] == WHOLE_CODE
        return self._issue() if whole else JSONResponse({}, 400)

    async def _renew(self, request):
        self.renewals.append(given := (await request.json())["refresh_token"])
        if given == self.refresh_tokens[-1] and given not in self.revoked:
            self.revoked.update(self.access_tokens)
            await self.answering.wait()
            return self._issue()
        return JSONResponse({"error": {"code": "refresh_token_reused"}}, 401)

    async def _messages(self, request):
        return await self._model(request, anthropic)

    async def _responses(self, request):
        return await self._model(request, responses)

    async def _model(self, request, api):
        self.bearers.append(request.headers.get("authorization", "").removeprefix("Bearer "))
        if self.bearers[-1] in self.revoked:
            return api.refusal(401, "authentication_error", "The token has been revoked.")
        self.requests.append(await request.json())
        return await api.respond(self.requests[-1])
