"""Logs each host that an agent connects to or is refused, once a turn."""

from collections.abc import Callable

from longhaul.runtime.journal_client import JournalClient
from longhaul.runtime.network.rules import Target
from longhaul_contracts import limits
from longhaul_contracts.events import HostReached, HostRefused

_TOO_MANY = f"This turn has asked for {limits.HOSTS_PER_TURN:,} hosts, which is the most."
_TOLD_PER_TURN = 5


class HostAudit:
    def __init__(self, journal: JournalClient, tell_agent: Callable[[str], None]) -> None:
        self._journal, self._tell_agent = journal, tell_agent
        self._turn_id: str | None = None
        self._logged: set[tuple[Target, bool]] = set()
        self._told = 0

    def __call__(self, target: Target, why: str | None) -> str | None:
        """Gives why it is refused. Past the limit, what would go unlogged is."""
        if (turn_id := self._journal.orders.turn_id) != self._turn_id:
            self._turn_id, self._logged, self._told = turn_id, set(), 0
        if (target, bool(why)) in self._logged:
            return why
        if len(self._logged) >= limits.HOSTS_PER_TURN:
            why = _TOO_MANY
        if len(self._logged) <= limits.HOSTS_PER_TURN:
            self._logged.add((target, bool(why)))
            self._log(target, why)
        return why

    def _log(self, target: Target, why: str | None) -> None:
        turn_id, (host, port) = self._turn_id, target
        if not why:
            self._journal.reports.add(HostReached(turn_id=turn_id, host=host, port=port))
            return
        self._journal.reports.add(HostRefused(turn_id=turn_id, host=host, port=port, message=why))
        self._told += 1
        if self._told <= _TOLD_PER_TURN:
            self._tell_agent(f"A connection was refused by the sandbox, and will be again. {why}")
