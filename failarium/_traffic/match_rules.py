"""A plan's matching rules, each of which says what to compare for some requests."""

import hashlib
import json
from functools import lru_cache
from urllib.parse import parse_qs, parse_qsl, urlsplit
from weakref import WeakKeyDictionary

from failarium._model.rules import Ignoring, MatchRule
from failarium._model.tape import Request
from failarium._traffic import run_marks
from failarium._traffic.ignore import Ignored
from failarium._traffic.location import is_at, pattern_found
from failarium._util import jsonpath
from failarium.sdk._frames import dump_json, load_json

ANY_SERVER = "stdio://mcp/incident"
"""Where an imported stdio session went. Its log names no server, so it answers for any."""


BODY_UNKNOWN = "Failarium-Body-Unknown"
"""Marks an imported request whose body was not logged, so that no body is compared with it."""

_NOT_JSON = object()


def applies(rule: MatchRule, request: Request) -> bool:
    """Whether a rule is about requests like this one."""
    methods = [method.upper() for method in rule.methods] or [request.method]
    return request.method in methods and is_at(request, rule.host_regex, rule.path_regex)


def admits(rule: MatchRule, request: Request) -> bool:
    """Whether a request has all that a rule's three maps ask of it."""
    query = parse_qsl(urlsplit(request.url).query, keep_blank_values=True)
    wanted = [
        (pattern, [value for key, value in request.headers if key.lower() == name.lower()])
        for name, pattern in rule.header_regex.items()
    ]
    wanted += [(p, [v for key, v in query if key == name]) for name, p in rule.query_regex.items()]
    for path, pattern in rule.jsonpath_regex.items():
        values = jsonpath.find(path, load_json(request.body)).values()
        wanted.append(
            (pattern, [v if isinstance(v, str) else dump_json(v).decode() for v in values])
        )
    return all(any(pattern_found(pattern, text) for text in texts) for pattern, texts in wanted)


class RuleComparison:
    """Compares requests as one rule says. The cases of one plan share it, and what it remembers."""

    def __init__(self, rule: MatchRule, tape_ignore: tuple[str, ...], always: Ignoring) -> None:
        self._rule = rule
        # What a rule has a pattern for may be anything that fits the pattern.
        patterned = Ignoring(
            ignored_query_parameters=list(rule.query_regex),
            ignored_headers=[*rule.header_regex, run_marks.HEADER],
            ignored_json_paths=list(rule.jsonpath_regex),
        )
        self._ignored = Ignored(tape_ignore, always, rule, patterned)
        self._compared: WeakKeyDictionary[Request, object] = WeakKeyDictionary()

    def equal(self, recorded: Request, sent: Request) -> bool:
        for request in (recorded, sent):
            if request not in self._compared:
                self._compared[request] = self._what_counts(request)
        compared = self._compared[sent]
        return compared is not None and compared == self._compared[recorded]

    def _what_counts(self, request: Request) -> object:
        """None for a request that is equal to no other: it has no JSON for the rule to compare,
        or is on the tape only to be shown."""
        rule, ignored = self._rule, self._ignored
        request = ignored.request(request)
        body = load_json(request.body, _NOT_JSON) if rule.compare_json else None
        if body is _NOT_JSON or not (applies(rule, request) and run_marks.is_recorded(request)):
            return None
        url = urlsplit(request.url)
        return (
            request.method,
            rule.host_regex or url.netloc.lower().removesuffix(":80").removesuffix(":443"),
            rule.path_regex or url.path,
            ignored.strip(parse_qs(url.query, keep_blank_values=True)),
            rule.compare_headers and ignored.headers(request),
            hashlib.sha256(json.dumps(ignored.strip(body), sort_keys=True).encode()).digest(),
        )


comparison = lru_cache(maxsize=256)(RuleComparison)
