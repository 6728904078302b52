"""Memory in Mem0's hosted service, over its REST API."""

import json
import os
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlsplit

from shirube._options import check_number
from shirube.errors import ConfigError, MemoryStoreError
from shirube.memory.protocol import (
    MemoryHit,
    Messages,
    Scrub,
    check_new_user,
    check_query,
    check_user,
    spoken,
    without_secrets,
)

_PAGE_SIZE = 100


class Mem0Memory:
    """Memory in the Mem0 platform. `memory="mem0"` makes one.

    Mem0 extracts its notes in the background, so a turn may take some seconds to be found.

    Args:
        api_key: Defaults to the `MEM0_API_KEY` environment variable.
        base_url: Where the API is.
        timeout: Seconds to wait for each request.
        scrub: Rewrites each text before it is sent. The default takes out secrets.

    Attributes:
        secrets: The key, which an agent keeps out of its traces and errors.
    """

    def __init__(
        self,
        api_key: str | None = None,
        *,
        base_url: str = "https://api.mem0.ai",
        timeout: float = 10,
        scrub: Scrub = without_secrets,
    ) -> None:
        key = (api_key or os.environ.get("MEM0_API_KEY") or "").strip()
        if not key:
            raise ConfigError("Mem0 needs a key. Set MEM0_API_KEY, or pass Mem0Memory(api_key=).")
        check_number("timeout", timeout, above=True)
        self.secrets = (key,)
        self._base_url = base_url.rstrip("/")
        self._proxy = _proxy_for(self._base_url)
        self._timeout = timeout
        self._scrub = scrub

    async def add(
        self,
        *,
        messages: Messages,
        user_id: str,
        agent_id: str | None = None,
        run_id: str | None = None,
    ) -> None:
        """Send what the user and the assistant said, for Mem0 to extract notes from."""
        said = [{"role": m.role, "content": self._scrub(m.text)} for m in spoken(messages)]
        body: dict[str, Any] = {"messages": said, "user_id": _mem0_id(check_new_user(user_id))}
        # As ids of Mem0's own, these would narrow the scope in which a note is found.
        if metadata := {k: v for k, v in (("agent_id", agent_id), ("run_id", run_id)) if v}:
            body["metadata"] = metadata
        if said:
            await self._request("POST", "/v3/memories/add/", body)

    async def search(self, *, query: str, user_id: str, limit: int = 10) -> list[MemoryHit]:
        """This user's most relevant notes, best first."""
        check_number("limit", limit, whole=True)
        filters, query = {"user_id": _mem0_id(user_id)}, self._scrub(check_query(query)).strip()
        if not query or not limit:
            return []
        body = {"query": query, "filters": filters, "top_k": limit}
        reply = await self._request("POST", "/v3/memories/search/", body)
        try:
            return [_hit(note) for note in _results(reply)]
        except (KeyError, TypeError, ValueError) as error:
            raise MemoryStoreError(f"Mem0 sent a note that cannot be read: {error!r}.") from None

    async def export(self, *, user_id: str) -> list[dict[str, Any]]:
        """All of this user's notes, as Mem0 gives them."""
        body = {"filters": {"user_id": _mem0_id(user_id)}}
        notes: list[dict[str, Any]] = []
        page = 0
        while True:
            page += 1
            path = f"/v3/memories/?page={page}&page_size={_PAGE_SIZE}"
            reply = await self._request("POST", path, body)
            notes += (found := _results(reply))
            if not (found and reply.get("next")):
                return notes

    async def forget(self, *, user_id: str) -> None:
        """Ask Mem0 to delete all of this user's notes."""
        await self._request("DELETE", f"/v1/memories/?user_id={quote(_mem0_id(user_id), safe='')}")

    async def _request(self, method: str, path: str, body: object = None) -> Any:
        import aiohttp

        from shirube.providers import pool

        (key,) = self.secrets
        try:
            async with (await pool.session()).request(
                method,
                self._base_url + path,
                json=body,
                headers={"Authorization": f"Token {key}"},
                timeout=aiohttp.ClientTimeout(total=self._timeout),
                allow_redirects=False,
                proxy=self._proxy,
            ) as response:
                status, text = response.status, await response.text(errors="replace")
            if 200 <= status < 300:
                return json.loads(text) if text else None
            advice = " Check the API key." if status in (401, 403) else ""
            problem = f"answered {status}: {text.replace(key, '[key]')[:300]}.{advice}"
        except TimeoutError:
            problem = f"did not answer within {self._timeout:g} s."
        except json.JSONDecodeError:
            problem = "did not answer with JSON. Check base_url."
        except (aiohttp.ClientError, ValueError) as error:
            problem = f"could not be reached: {str(error).replace(key, '[key]')}"
        raise MemoryStoreError(f"Mem0 {problem}")


def _proxy_for(url: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    return None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)


def _mem0_id(user_id: str) -> str:
    """To Mem0, `*` means every user. Escaping what looks escaped keeps any two ids distinct."""
    user_id = check_user(user_id)
    return quote(user_id, safe="") if "*" in user_id or "%2" in user_id else user_id


def _results(reply: object) -> list[dict[str, Any]]:
    found = reply.get("results") if isinstance(reply, dict) else None
    if not isinstance(found, list):
        raise MemoryStoreError("Mem0 answered without a list of 'results'. Check base_url.")
    return found


def _hit(note: dict[str, Any]) -> MemoryHit:
    text, when = note["memory"], note.get("updated_at") or note.get("created_at")
    said_at = datetime.fromisoformat(when) if when else None
    return MemoryHit(text, note.get("score") or 0.0, said_at, note.get("id"))
