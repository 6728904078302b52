"""`Conversation`: all that a customer, an app or a member of staff can do in one."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Any

from shirube._options import check_id, check_number
from shirube.conversations import answering, deciding, listing, removing, sending, transcript
from shirube.conversations.escalating import escalate
from shirube.conversations.following import Follower
from shirube.conversations.stored import Stored
from shirube.conversations.timeline import Cursor, Item
from shirube.conversations.values import (
    ConversationInfo,
    Rating,
    StaffRead,
    Transcript,
    UnknownMessageError,
    Update,
)
from shirube.conversations.viewer import Viewer
from shirube.errors import ConfigError, RunConflictError
from shirube.messages import Content, Document, Image, Message
from shirube.runtime.control import HEARD_WITHIN_SECONDS
from shirube.runtime.spec import AgentSpec
from shirube.store import edits, ratings, staff_reads, transcripts
from shirube.store.edits import Edit
from shirube.store.feed import Entry, Head
from shirube.store.records import RUN_SESSION_PREFIX

MAX_PAGE = 1000
MAX_REMARK = 4000  # Characters in a reason, a note or a comment.


class Conversation:
    """One session of one user, which any process can write to and follow.

    `agent.conversation(session_id, user_id=)` makes one. It holds no state of its own, so make as
    many as you like.

    Attributes:
        id: Its session id.
        user_id: Whose it is.
    """

    def __init__(
        self,
        spec: AgentSpec,
        session_id: str,
        user_id: str | None,
        *,
        deps: Callable[[], Any] | None,
        revive: bool,
        tool_details: bool,
    ) -> None:
        check_id("session_id", session_id)
        if user_id is not None:
            check_id("user_id", user_id)
        if spec.session:
            raise ConfigError(
                f"The agent {spec.name!r} is bound to a session, and a conversation lives in the "
                "store. Give the agent store= in place of session=."
            )
        if session_id.startswith(RUN_SESSION_PREFIX):
            raise ConfigError("Session ids that begin with 'run:' are Shirube's own. Pick another.")
        if deps is not None and not callable(deps):
            raise ConfigError(
                "conversation(deps=) takes a function that returns the deps. Pass the deps "
                "themselves to send()."
            )
        self.id, self.user_id = session_id, user_id
        self._stored = Stored(spec, user_id, session_id)
        self._caller = answering.Caller(self._stored, deps)
        self._revives, self._tool_details = revive, tool_details

    def __repr__(self) -> str:
        return f"Conversation({self.id!r}, user_id={self.user_id!r})"

    async def send(
        self,
        prompt: Content,
        *,
        id: str | None = None,
        deps: Any = None,
        metadata: Mapping[str, Any] | None = None,
        replaces: str | None = None,
    ) -> str:
        """Store the user's message, and return its id. The agent answers in the background.

        The same `id` again is a retry. A message that a guardrail blocks leaves only a notice.

        For an edit, `replaces` is the id of the message to `rewind` first. Nothing is taken back if
        a guardrail or a `Limit` refuses the new one.

        Raises:
            RunConflictError: The id was used for another message.
            ConversationLimitError: Too many messages wait for an answer.
            BudgetError: A `Limit` has been reached.
        """
        if replaces is not None:
            _text("replaces", replaces)
        return await sending.send(
            self._caller, prompt, id=id, deps=deps, metadata=metadata, replaces=replaces
        )

    async def notify(self, text: str, *, id: str | None = None) -> str:
        """Tell the agent of an event, so that it speaks first. The user does not see `text`."""
        return await sending.notify(self._caller, _text("text", text), id)

    async def read(
        self, *, before: str | None = None, limit: int = 100, by: str | None = None
    ) -> Transcript:
        """The latest `limit` messages. For older ones, pass a transcript's `earlier` as `before`.

        `by` is the member of staff who is reading, and puts the read on record.
        """
        check_number("limit", limit, least=1, whole=True)
        cursor = None if before is None else Cursor.parse(before)
        await self._record_read(by)
        return await transcript.read(
            self._stored, self._viewer(), before=cursor, limit=min(limit, MAX_PAGE)
        )

    def follow(
        self, *, after: str | None = None, by: str | None = None, until_idle: bool = False
    ) -> AsyncGenerator[Update, None]:
        """Every update since the cursor `after`, or since the start, and then each as it happens.

        It ends if the conversation is deleted. With `by`, a member of staff, the read is put on
        record, and it also ends once the conversation is not escalated. With `until_idle`, it ends
        once it has caught up and the agent has nothing left to answer.

        Raises:
            ConversationLimitError: The reader has too many followers in this process.
            StoreError: The store stayed out of reach. Follow again from the last cursor.
        """
        follower = Follower(
            self._stored,
            Cursor.parse(after),
            tool_details=self._tool_details,
            staff=by,
            until_idle=until_idle,
            on_head=self._revive if by is None else lambda _: None,
        )

        async def recorded() -> AsyncGenerator[Update, None]:
            await self._record_read(by)
            async with aclosing(follower.updates()) as updates:
                async for update in updates:
                    yield update

        return follower.updates() if by is None else recorded()

    async def cursor_before(self, message_id: str) -> str:
        """The cursor from which `follow` begins with that message.

        Raises:
            UnknownMessageError: The transcript has no such message.
        """
        item, head = await self._find(message_id), await self._stored.head()
        if isinstance(item, Entry):
            return str(Cursor(head.epoch, item.seq, item.number - 1))
        query = transcripts.last_number_before_message(self._stored.key, item.seq)
        [[(number,)]] = await self._stored.db.read(query)
        return str(Cursor(head.epoch, item.seq, number))

    async def info(self) -> ConversationInfo | None:
        """Its row in `agent.conversations()`, or `None` if nothing has been said in it."""
        return await listing.info_of(self._stored)

    async def attachment(
        self, message_id: str, index: int = 0, *, by: str | None = None
    ) -> Image | Document:
        """One of a message's files. A text file is masked. `by` is as for `read`."""
        check_number("index", index, whole=True)
        await self._record_read(by)
        files = transcript.files_of(transcript.content_of(await self._find(message_id)))
        if index >= len(files):
            raise UnknownMessageError(f"Message {message_id!r} has {len(files)} attachments.")
        return files[index]

    async def wait(self) -> None:
        """Wait until nothing is left for the agent to answer, and no run is under way."""

        def done(head: Head) -> bool:
            self._revive(head)
            return not (head.owes_answer or head.holder)

        last = await answering.finished(self._stored)
        if last is None or last.owes_answer or last.holder:
            await self._stored.until(done)

    async def stop(self) -> None:
        """Stop the answer. Text stops at once, a tool under way finishes, and no other starts."""
        head, _ = await self._stored.edit(lambda head: edits.stop(head, self._stored.key))
        await self._let_run_end(head)

    async def confirm(self, id: str) -> None:
        """`agent.confirm` for this user. It returns once that is stored, and the run goes on."""
        await deciding.decide(self._caller, id, "confirmed")

    async def resolve(self, id: str, result: Any) -> None:
        """`agent.resolve` for this user. It returns once that is stored, and the run goes on."""
        await deciding.decide(self._caller, id, "resolved", result=result)

    async def withdraw(self, id: str) -> None:
        """`agent.withdraw`, for a request of this conversation."""
        await deciding.decide(self._caller, id, "withdrawn")

    async def escalate(self, reason: str = "") -> None:
        """Ask for a person. The agent is silent until one hands back, or the wait runs out."""
        await self._let_run_end(await escalate(self._stored, _remark("reason", reason)))

    async def cancel_escalation(self) -> None:
        """Go back to the agent at the user's wish, whether or not a person has joined."""
        self._resume((await self._stored.edit(edits.cancel_escalation))[0])

    async def take_over(
        self,
        *,
        by: str,
        name: str | None = None,
        force: bool = False,
        escalated_only: bool = False,
    ) -> None:
        """Join as a member of staff. Once this returns, the agent says nothing and starts no tool.

        Args:
            by: Who is joining.
            name: What the user sees them as, if not as `by`.
            force: Replace a colleague. After `escalation_timeout` of silence, there is no need.
            escalated_only: Refuse unless a person has been asked for.

        Raises:
            RunConflictError: A colleague has the conversation.
        """
        check_id("by", by)
        check_id("name", name or by)
        timeout = self._stored.spec.escalation_timeout

        def join(head: Head) -> Edit | None:
            if escalated_only and not head.escalated:
                raise RunConflictError(f"Conversation {self.id!r} is not waiting for staff.")
            return edits.take_over(head, by, name or by, force=force, timeout=timeout)

        await self._let_run_end((await self._stored.edit(join))[0])

    async def reply(self, text: str, *, by: str, id: str | None = None) -> str:
        """Write to the user as staff, and return the message's id. The same `id` is a retry.

        Raises:
            RunConflictError: `by` has not taken the conversation over, or the id is another's.
        """
        check_id("by", by)
        return await sending.reply(self._stored, _text("text", text), by=by, id=id)

    async def hand_back(self, *, by: str, note: str | None = None) -> None:
        """Leave, or call off a request that nobody has taken. Only the model reads `note`.

        Raises:
            RunConflictError: A colleague has the conversation, or it is not escalated.
        """
        check_id("by", by)
        viewer, entry = self._viewer(), None
        if note:
            masked = await viewer.mask(_remark("note", note), own=False)
            entry = Entry("note", {"content": masked})
        head, _ = await self._stored.edit(
            lambda head: edits.hand_back(head, by, entry), values=viewer.take_values()
        )
        self._resume(head)

    async def rewind(self, message_id: str) -> None:
        """Take back one of the user's messages and all after it. It undoes no side effect.

        Raises:
            UnknownMessageError: The user wrote no such message.
            RunConflictError: The conversation is escalated.
        """
        await removing.rewind(self._stored, _text("message_id", message_id))
        head = await self._stored.head()
        if self._revives and head.owes_answer and head.agent == self._stored.spec.name:
            # An edit's `send` comes next, with its `deps`, and is given its head start.
            answering.answer(self._caller, head)
        else:
            self._resume(head)

    async def rename(self, title: str) -> None:
        """Give the conversation a title, of up to 200 characters."""
        viewer, title = self._viewer(), " ".join(_text("title", title).split())
        masked = await viewer.mask(_remark("title", title, transcript.MAX_TITLE), own=True)
        edit = Edit({"title": masked}, [Entry("title.changed", {"title": masked})])
        await self._stored.edit(lambda _: edit, values=viewer.take_values())

    async def rate(self, message_id: str, score: int, *, comment: str | None = None) -> None:
        """Score an answer or a staff reply, with 1 or -1. A later score replaces an earlier one."""
        if type(score) is not int or score not in (1, -1):
            raise ConfigError(f"score must be 1 or -1, not {score!r}.")
        viewer = self._viewer()
        message = await transcript.shown(viewer, await self._find(message_id))
        if message.role not in ("assistant", "staff"):
            raise UnknownMessageError(
                f"Message {message_id!r} is no answer, so it cannot be rated."
            )
        masked = await viewer.mask(_remark("comment", comment), own=True) if comment else None
        row = ratings.StoredRating(
            *self._stored.key,
            message_id,
            score=score,
            comment=masked,
            run_id=message.run_id,
            rated_at=time.time(),
        )
        entry = Entry("message.rated", {"id": message_id, "rating": score})
        await self._stored.edit(
            lambda head: Edit({}, [entry], [ratings.put(row)]) if head.exists else None,
            values=viewer.take_values(),
        )

    async def ratings(self) -> list[Rating]:
        """The user's scores in this conversation, oldest first."""
        query = ratings.of_session(self._stored.key)
        [rows], viewer = await self._stored.db.read(query), self._viewer()
        return [
            Rating(
                it.message_id,
                it.score,
                comment=it.comment and await viewer.text(Message("user", it.comment)),
                run_id=it.run_id,
                rated_at=datetime.fromtimestamp(it.rated_at, UTC),
            )
            for it in map(ratings.StoredRating._make, rows)
        ]

    async def staff_reads(self) -> list[StaffRead]:
        """Each time that staff have read or followed this conversation, oldest first."""
        rows = await staff_reads.read(self._stored.db, self._stored.key)
        return [StaffRead(by, datetime.fromtimestamp(at, UTC)) for by, at in rows]

    async def delete(self) -> None:
        """Erase the conversation, with the notes and facts that came only from it."""
        await self.stop()
        await removing.delete(self._stored)

    def _viewer(self) -> Viewer:
        return Viewer(self._stored, tool_details=self._tool_details)

    async def _find(self, message_id: str) -> Item:
        return await transcript.find(self._stored, _text("message_id", message_id))

    def _revive(self, head: Head) -> None:
        if self._revives and head.owes_answer and not head.holder:
            answering.answer(self._caller, head)

    def _resume(self, head: Head) -> None:
        """Answer at once what this call has just left to the agent."""
        if self._revives and head.owes_answer:
            answering.answer(self._caller, head, answering.Sent(head.asked))

    async def _record_read(self, by: str | None) -> None:
        if by is not None:
            check_id("by", by)
            await staff_reads.add(self._stored.db, self._stored.key, by)

    async def _let_run_end(self, head: Head) -> None:
        """Give a run that was just interrupted time to end. A slow tool is not waited for."""
        if holder := head.holder:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2 * HEARD_WITHIN_SECONDS):
                    await self._stored.until(lambda now: now.holder != holder)


def _text(name: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(f"{name} must be text that is not blank.")
    return value


def _remark(name: str, value: object, longest: int = MAX_REMARK) -> str:
    if not isinstance(value, str) or len(value) > longest:
        raise ConfigError(f"{name} must be text of at most {longest:,} characters.")
    return value
