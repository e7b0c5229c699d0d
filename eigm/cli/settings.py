"""`--set`."""

import json
from dataclasses import fields
from typing import Any


def parse_settings(model: Any, pairs: list[str]) -> dict[str, Any]:
    """`NAME=VALUE` pairs as a model's keywords. A value is JSON, `none`, or plain text."""
    known = [setting.name for setting in fields(model)]
    settings = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        name = name.replace("-", "_")
        if not equals or name not in known:
            raise ValueError(
                f"--set takes NAME=VALUE, not {pair!r}; {model.name} has {', '.join(sorted(known))}"
            )
        words = {"none": None, "true": True, "false": False}
        try:
            settings[name] = words[text.lower()] if text.lower() in words else json.loads(text)
        except json.JSONDecodeError:
            settings[name] = float(text) if text.lstrip("+-").replace(".", "", 1).isdigit() else text
    return settings
