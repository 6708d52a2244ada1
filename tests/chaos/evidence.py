"""Gathers what the checker judges: Postgres by SQL, JetStream by message, and the remote by git."""

import asyncio
import contextlib
import json
import os
import subprocess
import time
from functools import partial

import psycopg
from nats.js import api

from tests.chaos.clients import connect, session_in

_WAIT_SECONDS = 60
_POLL_SECONDS = 0.2
_LOGS = """
    SELECT token, seq, frame, events.xmin::text
    FROM longhaul.events JOIN longhaul.sessions ON id = session
    ORDER BY session, seq
"""
_BUSY = """
    SELECT token FROM longhaul.sessions
    WHERE lease IS NOT NULL OR wants_worker_since IS NOT NULL OR published < head
       OR early_commands > 0
"""


async def query(postgres_url, sql):
    async with await psycopg.AsyncConnection.connect(postgres_url) as connection:
        return await (await connection.execute(sql)).fetchall()


async def wait_for_rest(postgres_url, seconds):
    """Gives up in silence: what is still going on is for the checker to name."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(psycopg.OperationalError):
            if not await query(postgres_url, _BUSY):
                return
        await asyncio.sleep(_POLL_SECONDS)


async def read_postgres(postgres_url, history):
    for session, seq, frame, transaction in await query(postgres_url, _LOGS):
        history.logs[session].append((seq, frame))
        history.transactions[session][seq] = transaction
    leased = await query(postgres_url, "SELECT token FROM longhaul.sessions WHERE lease > ''")
    history.leased = [session for (session,) in leased]


async def read_streams(cluster, history):
    async with asyncio.timeout(_WAIT_SECONDS):
        connection = await connect(cluster.nats_url, cluster.tls)
    try:
        jetstream = connection.jetstream(timeout=_WAIT_SECONDS)
        for stream in await jetstream.streams_info():
            name = stream.config.name
            for consumer in await jetstream.consumers_info(name):
                if consumer.config.description != "chaos":
                    history.consumers.add(f"{name}/{consumer.name}")
            if name.endswith("_EVENT"):
                async for message in _messages(jetstream, name):
                    history.streamed[session_in(message.subject)].add(message.data)
            elif name.endswith("_ACK"):
                async for message in _messages(jetstream, name):
                    history.answers[session_in(message.subject)].append(json.loads(message.data))
    finally:
        await connection.close()


async def _messages(jetstream, stream):
    config = api.ConsumerConfig(description="chaos", ack_policy=api.AckPolicy.NONE)
    subscription = await jetstream.subscribe(">", stream=stream, config=config, manual_ack=True)
    info = await subscription.consumer_info()
    for _ in range(info.delivered.consumer_seq + info.num_pending):
        yield await subscription.next_msg(_WAIT_SECONDS)


def read_remote(path, history):
    git = partial(_git, path)
    for branch in git("branch", "--format=%(refname:short)").split():
        history.branches[branch] = _lines(git, git("rev-list", f"refs/heads/{branch}").split())


def _lines(git, commits):
    """For each commit, `file:line` for each line of each file."""
    lines = {commit: [] for commit in commits}
    for found in git("grep", "", *commits).splitlines():
        commit, _, line = found.partition(":")
        lines[commit].append(line)
    return lines


def _git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_DIR": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *arguments], env=env, capture_output=True)
    assert not done.stderr or not done.returncode, done.stderr  # A grep may find nothing.
    return done.stdout.decode()


def read_effects(path, history):
    for line in path.read_text().splitlines():
        mark, phase, at = line.split()
        history.effects.append((mark, phase, float(at)))
