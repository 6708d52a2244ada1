"""The real programs, when the model is busy or the way to it breaks."""

import json
from dataclasses import dataclass, field, replace

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from longhaul.httpd import serve_http
from longhaul.runtime import providers
from longhaul.scripted.model import ScriptedModel, serve_model
from longhaul.settings import Pool
from longhaul_contracts import bootstrap

CUT = "cut"
RETRY_ONCE = {
    "claude": 'CLAUDE_CODE_MAX_RETRIES=1 exec "{}" "$@"',
    "codex": 'exec "{}" "$@" --config=model_providers.longhaul.stream_max_retries=1'
    " --config=model_providers.longhaul.request_max_retries=0",
}


@dataclass
class Way:
    """Gives each request the next fault: a status, or a stream that ends at its first delta."""

    model: ScriptedModel
    http: httpx.AsyncClient
    faults: list = field(default_factory=list)

    async def serve(self, request):
        body, fault = await request.body(), self.faults.pop(0) if self.faults else None
        if isinstance(fault, int):
            error = {"type": "error", "error": {"type": "api_error", "message": "Not now."}}
            return Response(json.dumps(error), fault, {"retry-after": "0"}, "application/json")
        reply = await self.http.post(self.model.url + request.url.path, content=body)
        content = reply.content
        if fault == CUT and content.startswith(b"event:"):
            content = content[: content.index(b"\n\n", content.index(b"delta")) + 2]
        return Response(content, reply.status_code, media_type=reply.headers["content-type"])


@pytest.fixture
async def way():
    async with serve_model() as model, httpx.AsyncClient(trust_env=False) as http:
        yield Way(model, http)


@pytest.fixture
async def start(name, way, new_launch, tmp_path):
    provider, program = providers.load(name, Pool()), tmp_path / "impatient"
    program.write_text(f"#!/bin/sh\n{RETRY_ONCE[name].format(provider.programs[0])}\n")
    program.chmod(0o755)
    app = Starlette(routes=[Route("/{path:path}", way.serve, methods=["POST"])])
    async with serve_http(app, "127.0.0.1", 0) as url:
        launch = new_launch(name, replace(way.model, url=url).env, program)
        launch.product.policy = bootstrap.Policy()
        yield lambda: provider.start(launch)


@pytest.mark.parametrize("name", RETRY_ONCE)
async def test_an_outage_is_ridden_out_or_fails_its_turn_as_retryable(name, start, way, new_turn):
    lasting = [(404, False), (408, True), (429, True), (529, True)]
    # Claude Code then asks for the reply in one piece.
    lasting += [(CUT, True)] * (name == "codex")
    async with start() as agent:
        for fault, retryable in lasting:
            way.faults = [fault] * 10
            error = (await agent.run(new_turn("hello"))).error
            assert (error.code, error.retryable) == ("longhaul.model-error", retryable), error
        way.faults = [CUT]
        result = await agent.run(turn := new_turn([{"say": "once"}]))
        assert (result.status, turn.all("said"), way.faults) == ("completed", ["once"], [])
