"""The work that every contender is given, and how it is timed.

A contender's methods take a number of sessions, and how much each is to do. `events`, and if it has
them `batched_events`, `events_of_new_sessions` and `steps`, give a function that does that.
`inboxes` gives one that sends a session a command and awaits its ack, and one that waits until all
of them have been dealt with.
"""

import asyncio
import statistics
import time

TEXT = "x" * 1024
SESSIONS = 100
# How many events a batched row records at once.
BATCH = 50

_MEASURED_SECONDS = 3
_EVENTS_OF_A_NEW_SESSION = 300
_IDLE_COMMANDS = 100
# Long enough for the last command to be dealt with, so that each finds the system idle.
_PAUSE_SECONDS = 0.03
_LONGEST_SECONDS = 300


async def measure(contender, names):
    """Gives each figure that the contender has the means for, of those named."""
    figures = {}
    if "new" in names and (prepare := getattr(contender, "events_of_new_sessions", None)):
        work = await prepare(SESSIONS, _EVENTS_OF_A_NEW_SESSION)
        figures["new"] = 1000 * SESSIONS * _EVENTS_OF_A_NEW_SESSION / await _timed_ms(work())
    for name, method, sessions in (
        ("events", "events", SESSIONS),
        ("batched", "batched_events", SESSIONS),
        ("alone", "events", 1),
        ("batched alone", "batched_events", 1),
        ("steps", "steps", SESSIONS),
    ):
        if name in names and (prepare := getattr(contender, method, None)):
            least = BATCH if "batched" in name else 1
            figures[name] = await _rate(prepare, sessions, least, getattr(contender, "most", None))
    if "idle" in names:
        figures["idle"] = await idle_ack_ms(contender)
    if "busy" in names:
        figures["peak"] = await peak(contender)
        figures["busy"] = statistics.median(await paced_acks_ms(contender, figures["peak"] / 2))
    return figures


async def _rate(prepare, sessions, least, most=None):
    """Grows the work until it takes long enough. The shorter runs warm the contender up."""
    each = max(least, 100 // sessions)
    while True:
        work = await prepare(sessions, each)
        started = time.perf_counter()
        await asyncio.wait_for(work(), _LONGEST_SECONDS)
        seconds = time.perf_counter() - started
        if seconds >= _MEASURED_SECONDS or each == most:
            return sessions * each / seconds
        each = least * round(each * min(8, max(2, 1.3 * _MEASURED_SECONDS / seconds)) / least)
        each = min(each, most or each)


async def _timed_ms(sending):
    started = time.perf_counter()
    await sending
    return 1000 * (time.perf_counter() - started)


async def idle_ack_ms(contender):
    send, handled = await contender.inboxes(1, _IDLE_COMMANDS)
    times = []
    for _ in range(_IDLE_COMMANDS):
        await asyncio.sleep(_PAUSE_SECONDS)
        times.append(await _timed_ms(send(0)))
    await handled()
    return statistics.median(times)


async def peak(contender):
    """Commands a second that are acked and then dealt with by their sessions."""
    return await _rate(all_at_once(contender), SESSIONS, 1)


def all_at_once(contender):
    """Every session is sent its next command as soon as the last has its ack."""

    async def prepare(sessions, each):
        send, handled = await contender.inboxes(sessions, each)

        async def one_after_another(session):
            for _ in range(each):
                await send(session)

        async def work():
            await asyncio.gather(*map(one_after_another, range(sessions)))
            await handled()

        return work

    return prepare


async def paced_acks_ms(contender, rate, seconds=_MEASURED_SECONDS):
    """Each command goes at its time, whether or not those before it have their acks."""
    each = max(1, round(rate * seconds / SESSIONS))
    send, handled = await contender.inboxes(SESSIONS, each)
    started, sends = time.perf_counter(), []
    async with asyncio.timeout(_LONGEST_SECONDS):
        async with asyncio.TaskGroup() as tasks:
            for number in range(each * SESSIONS):
                await asyncio.sleep(started + number / rate - time.perf_counter())
                sends.append(tasks.create_task(_timed_ms(send(number % SESSIONS))))
        await handled()
    return [each.result() for each in sends]
