"""Answering one message: think, then commit the decision and its signed event together."""

import logging
from importlib.resources import files
from string import Template
from typing import Any

from singularity.being import Being
from singularity.inference.gate import Held
from singularity.inference.gateway import CallFailed, Gateway, Thought, request_bytes
from singularity.mind.decision import Decision, NoDecision, React, Skip, decision_format, parse_decision
from singularity.social import allowance, notes, speech
from singularity.social.allowance import Terms
from singularity.store.database import Tx
from singularity.store.queues import InboxItem
from singularity.system.files import read_operator_file

_SYSTEM = Template(files("singularity.mind").joinpath("prompts/reply.txt").read_text("utf-8"))

log = logging.getLogger(__name__)


def answer(gateway: Gateway, thought: Thought, item: InboxItem, terms: Terms) -> None:
    being = gateway.being
    thought.inbox_id, thought.prepaid = item.id, terms.prepaid
    try:
        decision = _decide(gateway, thought, item, terms)
    except (Held, CallFailed, NoDecision) as trouble:
        with being.store.write() as tx:
            allowance.settle(being, tx, item, terms, thought.cost_usd, answered=False)
            if isinstance(trouble, Held):
                being.inbox.defer(tx, item, str(trouble), trouble.wait_secs)
            else:
                being.inbox.fail(tx, item, str(trouble))
        log.warning("%s is not answered yet: %s", item.message_id, trouble)
        return
    with being.store.write(durable=True) as tx:
        answered = _act(being, tx, thought, item, decision)
        allowance.settle(being, tx, item, terms, thought.cost_usd, answered=answered)


def _decide(gateway: Gateway, thought: Thought, item: InboxItem, terms: Terms) -> Decision:
    being, provider, message = gateway.being, gateway.provider, speech.message_of(item)
    with being.store.read() as tx:
        earlier = notes.history(tx, message, being.pubkey, terms.policy.conversation_depth)
    persona = read_operator_file(being.home.persona_file) if being.home.persona_file.exists() else ""
    messages: list[Any] = [
        {"role": "system", "content": _SYSTEM.substitute(persona=persona, name=being.settings.name)},
        *(
            {"role": "assistant" if n.author == being.pubkey else "user", "content": n.content}
            for n in earlier
        ),
        {"role": "user", "content": message.content[: provider.input_cap_bytes // 8]},
    ]
    while request_bytes(messages) > provider.input_cap_bytes and len(messages) > 2:
        del messages[1]
    options: dict[str, Any] = {"temperature": 0} if provider.embedded else {}
    if provider.enforces_schema:
        options["response_format"] = decision_format(must_reply=item.trusted and provider.embedded)
    body = gateway.chat(thought, terms.policy.model, messages, **options)
    return parse_decision(body["choices"][0]["message"]["content"] or "")


def _act(being: Being, tx: Tx, thought: Thought, item: InboxItem, decision: Decision) -> bool:
    if isinstance(decision, Skip):
        speech.skip(being, tx, item, thought.secrets.redact(decision.reason), thought.cost_usd)
        return False
    if thought.secrets.found_in(decision.content):
        speech.skip(being, tx, item, "blocked: the reply held a secret", thought.cost_usd)
        return False
    speech.reply(being, tx, item, decision.content, thought.cost_usd, react=isinstance(decision, React))
    return True
