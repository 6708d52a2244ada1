"""Takes a bootstrap through the checks that need Postgres or an extension, and commits it."""

from dataclasses import replace
from functools import partial

from longhaul.binder import admission, changes, forks
from longhaul.binder.changes import Result
from longhaul.binder.order import Turn
from longhaul.binder.reading import Binding, Bootstrapping
from longhaul.binder.reservations import Reservations
from longhaul.bus.connection import Bus
from longhaul.client.asking import patiently
from longhaul.extensions import Admission, Extension, loading
from longhaul.log.database import Database
from longhaul.log.writer import Writer
from longhaul_contracts import work
from longhaul_contracts.bootstrap import DEFAULT_POOL
from longhaul_contracts.errors import Refusal
from longhaul_contracts.subjects import SessionKey


class Bootstraps:
    def __init__(self, bus: Bus, db: Database, writer: Writer, extensions: list[Extension]) -> None:
        self._bus = bus
        self._db = db
        self._writer = writer
        self._extensions = extensions

    async def commit(self, key: SessionKey, frame: Bootstrapping, size: int, turn: Turn) -> Result:
        # Ahead of its turn, so that copies of a frame do not wait out a slow hook one by one.
        frame = await self._examined(key, frame)
        await turn()
        binding = frame.binding
        if not (isinstance(binding, Binding) and (binding.attempt or binding.sandbox)):
            return await self._change(key, frame, size)
        reservations = Reservations(self._db, key, binding)
        try:
            if await reservations.is_repeat():
                repeat = partial(changes.repeat, binding=binding)
                return await self._writer.change(key, repeat, command=frame.command_key)
            # A trial, so that a frame that is going to be refused stands in nobody's way.
            await self._writer.change(key, partial(changes.admitted, binding=binding))
            binding = replace(binding, sandbox_leases=await reservations.reserve())
            bind = partial(changes.bind, binding=binding)
            result = await self._writer.change(key, bind, command=frame.command_key, size=size)
            await reservations.keep()
        except Refusal as refusal:
            await reservations.release(refusal)
            return await self._change(key, replace(frame, binding=refusal), size)
        if binding.sandbox:  # Only now can its worker claim it.
            await self._bus.nats.publish(work.wake_subject(binding.bound.body.pool or DEFAULT_POOL))
        return result

    async def _change(self, key: SessionKey, frame: Bootstrapping, size: int) -> Result:
        make = partial(changes.bootstrap, frame=frame)
        return await self._writer.change(key, make, command=frame.command_key, size=size)

    async def _examined(self, key: SessionKey, frame: Bootstrapping) -> Bootstrapping:
        """With what forks and extensions have to say about a session's first bootstrap."""
        frame = await forks.with_origin(self._db, key.tenant, frame)
        binding = frame.binding
        if not isinstance(binding, Binding) or binding.objection:
            return frame
        body = binding.bound.body
        if not (extensions := loading.for_session(self._extensions, body)):
            return frame
        if await patiently(partial(self._db.run, "read.session", key._asdict()), None):
            return frame
        # A copy, so that a hook cannot change what is logged under the body's hash.
        asked = Admission(key.tenant, body.model_copy(deep=True))
        try:
            await admission.consult(extensions, asked, self._bus.settings.hook_seconds)
        except Refusal as refusal:
            return replace(frame, binding=replace(binding, objection=refusal))
        return frame
