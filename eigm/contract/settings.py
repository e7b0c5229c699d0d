"""A model's settings: how they are declared, and their JSON values, where a distribution is a name and numbers."""

import inspect
import math
import numbers
from collections.abc import Mapping
from dataclasses import MISSING, field
from functools import partial
from typing import Any

import numpy as np


def number(
    default: Any = None,
    least: float = -math.inf,
    most: float = math.inf,
    *,
    open: bool = False,
    words: tuple[Any, ...] = (None,),
    kw_only: Any = MISSING,
) -> Any:
    """A setting that is a number in a range, without its ends if `open`, or else one of the `words`.

    It is data, so that another value compiles nothing, and reaches the step as a `Param` or a constant.
    """
    check = partial(require_number, least=least, most=most, open=open, words=words)
    return field(default=default, metadata={"check": check, "data": True}, kw_only=kw_only)


def choice(*options: Any) -> Any:
    """A setting that is one of the options, by default the first."""

    def check(name: str, value: Any) -> None:
        if value not in options:
            raise ValueError(f"{name} is one of {', '.join(map(repr, options))}, not {value!r}")

    return field(default=options[0], metadata={"check": check})


def require_number(
    name: str, value: Any, least: float, most: float, open: bool = False, words: tuple[Any, ...] = (None,)
) -> None:
    if isinstance(value, str | None) and value in words:
        return
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not (least < value < most if open else least <= value <= most):
        ends = zip(("above", "below") if open else ("at least", "at most"), (least, most), strict=True)
        limits = " and ".join(f"{word} {end:g}" for word, end in ends if math.isfinite(end))
        wanted = f"a number {limits}".strip() + ", or None to estimate it" * (None in words)
        raise ValueError(f"{name} must be {wanted}, not {value!r}")


def encode_setting(value: Any) -> Any:
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, Mapping):
        return {"mapping": {key: encode_setting(each) for key, each in value.items()}}
    if isinstance(value, tuple | list):
        return [encode_setting(each) for each in value]
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if hasattr(value, "ppf") and hasattr(value, "dist"):
        return {
            "scipy": value.dist.name,
            "args": encode_setting(value.args),
            "keywords": encode_setting(value.kwds),
        }
    if type(value).__module__.startswith("numpyro.distributions") and hasattr(value, "log_prob"):
        names = [
            name for name in inspect.signature(type(value).__init__).parameters if name != "validate_args"
        ]
        return {
            "numpyro": type(value).__name__,
            "keywords": encode_setting({n: getattr(value, n) for n in names[1:]}),
        }
    raise ValueError(
        f"{value!r} cannot be saved as a name and numbers; use a plain NumPyro or SciPy distribution"
    )


def decode_setting(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(decode_setting(each) for each in value)
    if not isinstance(value, dict):
        return value
    if "mapping" in value:
        return {key: decode_setting(each) for key, each in value["mapping"].items()}
    keywords = decode_setting(value["keywords"])
    if "scipy" in value:
        return scipy_distribution(value["scipy"])(*decode_setting(value["args"]), **keywords)

    from numpyro import distributions

    kind = getattr(distributions, value["numpyro"])
    if not (isinstance(kind, type) and issubclass(kind, distributions.Distribution)):
        raise ValueError(f"NumPyro has no distribution {value['numpyro']!r}")
    return kind(**keywords)


def show_setting(value: Any) -> str:
    """A setting as a user would type it, with each distribution as its name and numbers."""
    return _show(encode_setting(value))


def _show(encoded: Any) -> str:
    if isinstance(encoded, list):
        return f"[{', '.join(map(_show, encoded))}]"
    if not isinstance(encoded, dict):
        return f"{encoded:.7g}" if isinstance(encoded, float) else repr(encoded)
    if "mapping" in encoded:
        return "{" + ", ".join(f"{key!r}: {_show(each)}" for key, each in encoded["mapping"].items()) + "}"
    keywords = [f"{key}={_show(each)}" for key, each in encoded["keywords"]["mapping"].items()]
    name = encoded.get("scipy") or encoded["numpyro"]
    return f"{name}({', '.join([*map(_show, encoded.get('args', ())), *keywords])})"


def scipy_distribution(name: str) -> Any:
    from scipy import stats

    found = getattr(stats, name, None)
    if not isinstance(found, stats.rv_continuous):
        raise ValueError(f"scipy.stats has no continuous distribution {name!r}")
    return found
