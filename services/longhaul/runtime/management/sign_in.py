"""What passes between a program that is signing in and the person who does it."""

import asyncio

from longhaul_contracts.errors import Code, Refusal


class Invitation:
    def __init__(self) -> None:
        self.url: str | None = None
        self.user_code: str | None = None
        # What a whole code holds, for a program that wants one pasted back.
        self._mark: str | None = None
        self._pasted: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    @property
    def needs_code(self) -> bool | None:
        return bool(self._mark and not self._pasted.done()) if self.url else None

    async def pasted(self, url: str, mark: str) -> str:
        self.url, self._mark = url, mark
        return await self._pasted

    def paste(self, code: str) -> None:
        """Only the first whole code counts, so a request that comes twice does no harm."""
        if not self._mark:
            raise Refusal(Code.SIGN_IN_FAILED, "This sign-in is not waiting for a code.")
        if self._mark not in code:
            detail = f"code: is not whole. Paste all of it, with the {self._mark} in the middle."
            raise Refusal(Code.SIGN_IN_FAILED, detail)
        if not self._pasted.done():
            self._pasted.set_result(code)
