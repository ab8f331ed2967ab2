"""How a reply ends: one decision, read out of whatever the model wrote around it."""

import json
import re
from typing import Any

import msgspec

from singularity.system.text import publishable

_REASONING = re.compile(
    r"<(think|thinking|reasoning)>.*?(</\1>|\Z)|\A.*</(think|thinking|reasoning)>", re.S | re.I
)
_MAX_REACTION_CHARS = 32
_SMALL_MODEL_CHARS = 500  # closes the JSON before the token cap can cut it off


class Reply(msgspec.Struct, tag_field="action", tag="reply"):
    content: str


class React(msgspec.Struct, tag_field="action", tag="react"):
    content: str = "+"


class Skip(msgspec.Struct, tag_field="action", tag="skip"):
    reason: str = ""


Decision = Reply | React | Skip


class NoDecision(Exception):
    pass


def parse_decision(text: str) -> Decision:
    """The last valid decision outside any reasoning: earlier ones may be drafts, or quotations."""
    bare = text.lstrip().startswith("{")  # then any tag is inside the answer itself
    for found in reversed(json_objects(text if bare else _REASONING.sub("", text))):
        try:
            decision: Decision = msgspec.convert(found, Decision)
        except msgspec.ValidationError:
            continue
        if isinstance(decision, Skip):
            return Skip(decision.reason.strip() or "no reason given")
        content = publishable(decision.content).strip()
        if isinstance(decision, React) and len(content) <= _MAX_REACTION_CHARS:
            return React(content or "+")
        if isinstance(decision, Reply) and content:
            return Reply(content)
    raise NoDecision("the model's answer holds no valid decision")


def json_objects(text: str) -> list[dict[str, Any]]:
    """The outermost JSON objects in a text, in order."""
    decoder, found, start = json.JSONDecoder(strict=False), [], text.find("{")
    while start >= 0:
        try:
            value, end = decoder.raw_decode(text, start)
            found.append(value)
        except (ValueError, RecursionError):
            end = start + 1
        start = text.find("{", end)
    return found


def decision_format(*, must_reply: bool) -> dict[str, Any]:
    """The `response_format` that holds a model to a decision."""

    def option(action: str, field: str, max_chars: int) -> dict[str, Any]:
        text = {"type": "string", "minLength": 1, "maxLength": max_chars}
        properties = {"action": {"const": action}, field: text}
        return {
            "type": "object",
            "properties": properties,
            "required": [*properties],
            "additionalProperties": False,
        }

    reply = option("reply", "content", _SMALL_MODEL_CHARS)
    schema = (
        reply
        if must_reply
        else {"anyOf": [reply, option("react", "content", 2), option("skip", "reason", 100)]}
    )
    return {"type": "json_schema", "json_schema": {"name": "decision", "schema": schema}}
