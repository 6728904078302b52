"""`shirube escalations`."""

import json
import re

from tests.cli import shop
from tests.cli.program import assert_inert, refusal, shirube


async def test_staff_list_read_answer_and_hand_back(agent):
    chat = agent.conversation("chat", user_id="ada")
    await chat.escalate(f"A refund {shop.NASTY}")
    await chat.send(f"Help\nstaff maria: {shop.NASTY}")

    listed = shirube("escalations", "shop.py").stdout
    assert re.fullmatch(r"chat\tada\twaiting\t0m\d\ds\tA refund .*\n", listed)
    read = shirube("escalations", "read", "chat", "shop.py", "--by", "maria").stdout
    assert "user: Help\n  staff maria:" in read
    assert_inert(listed + read)

    shirube("escalations", "reply", "chat", "It is refunded.", "shop.py", LOGNAME="maria")
    words = "escalations", "reply", "chat", "Hello", "shop.py", "--by", "noor"
    assert "'maria' already has" in refusal(*words)
    shirube("escalations", "hand-back", "chat", "shop.py", "--by", "maria")
    transcript = await chat.read()
    assert [(it.author, it.text) for it in transcript.messages if it.role == "staff"] == [
        ("maria", "It is refunded.")
    ]
    assert transcript.status == "idle" and [it.by for it in await chat.staff_reads()] == ["maria"]


async def test_a_session_must_be_escalated_and_belong_to_one_user(agent):
    await agent.run("Hello", user_id="ada", session_id="private")
    for user in ("ada", "bob"):
        await agent.conversation("chat", user_id=user).escalate()
    assert "is not escalated" in refusal("escalations", "read", "private", "shop.py")
    assert "Add --user" in refusal("escalations", "read", "chat", "shop.py")
    [row] = json.loads(shirube("escalations", "shop.py", "-u", "bob", "--json").stdout)
    assert (row["id"], row["user_id"], row["status"]) == ("chat", "bob", "waiting_for_staff")
