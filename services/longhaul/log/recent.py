"""The sessions that this process wrote last, which spares their next change a load.

One may be stale, so what is decided from it counts only once the append's version check has passed.
"""

from collections import OrderedDict

from longhaul.core.copying import replace
from longhaul.log.draft import Draft
from longhaul_contracts.subjects import SessionKey

_SESSIONS = 512


class Recent:
    def __init__(self) -> None:
        self._drafts: OrderedDict[SessionKey, Draft] = OrderedDict()
        # Another process has been writing these too, so a guess would mostly waste an append.
        self._shared: set[SessionKey] = set()

    def guess(self, key: SessionKey) -> Draft | None:
        return None if key in self._shared else self._drafts.get(key)

    def queued_prompts(self, key: SessionKey) -> int:
        return len(draft.state.queue) if (draft := self._drafts.get(key)) else 0

    def doubt(self, key: SessionKey) -> None:
        """Until a load shows that nobody else has written."""
        if key in self._drafts:
            self._shared.add(key)

    def loaded(self, draft: Draft) -> None:
        if (ours := self._drafts.get(draft.key)) and ours.version != draft.version:
            self._shared.add(draft.key)
        else:
            self._shared.discard(draft.key)

    def written(self, draft: Draft) -> None:
        self._drafts.pop(draft.key, None)
        if not draft.lease:  # Nothing is kept for a session that sleeps.
            self._shared.discard(draft.key)
            return
        self._drafts[draft.key] = replace(
            draft,
            version=draft.version + 1,
            records=[],
            commands={},
            rpcs={},
            credentials={},
            spending={},
            unseen=(),
            news_for_worker=False,
        )
        if len(self._drafts) > _SESSIONS:
            self._shared.discard(self._drafts.popitem(last=False)[0])
