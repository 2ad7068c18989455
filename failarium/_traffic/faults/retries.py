"""The player under stress: it answers retries, and keeps to a plan's matching rules."""

from collections import Counter
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit
from weakref import WeakKeyDictionary

import attrs

from failarium._model.rules import MatchRule, PlanMatching
from failarium._model.tape import Request, Tape
from failarium._traffic.faults import selectors
from failarium._traffic.interpret import Interpreter, RequestKey
from failarium._traffic.player import Match, Player
from failarium._util import jsonpath
from failarium.sdk._faults import REMOVE, edit_json
from failarium.sdk._frames import dump_json, load_json

ANY_SERVER = "stdio://mcp/incident"
"""Where an imported stdio session went. Its log names no server, so it answers for any."""
BODY_UNKNOWN = "Failarium-Body-Unknown"
"""Marks an imported request whose body was not logged, so that no body is compared with it."""

_NOT_JSON = object()


class RetryPlayer(Player):
    """Gives out an exchange again when a request is repeated and no other recording is left."""

    def __init__(
        self, tape: Tape, interpreter: Interpreter, matching: PlanMatching, *, loose: bool
    ) -> None:
        super().__init__(tape, interpreter, "loose" if loose else "strict")
        self._matching = matching
        self._nameless = any(exchange.request.url == ANY_SERVER for exchange in tape)
        self._given: dict[tuple[str, bytes], Match] = {}
        self._owed: Counter[int] = Counter()
        self._forms = _forms(interpreter, matching)

    def owe(self, position: int) -> None:
        """Note that an answer did not arrive, so its retry gets it before any later recording."""
        self._owed[position] += 1

    def match(self, request: Request) -> Match | None:
        if self._nameless and request.method == selectors.STDIO:
            request = attrs.evolve(request, url=ANY_SERVER)
        return super().match(request)

    def _find(self, request: Request, asked: RequestKey) -> Match | None:
        key = asked.origin, asked.fingerprint
        rule = next((rule for rule in self._matching.rules if _applies(rule, request)), None)
        if rule and not _admits(rule, request):
            return None
        earlier = self._given.get(key)
        if earlier and self._owed[earlier.position]:
            self._owed[earlier.position] -= 1
            return earlier
        if rule:
            found = self._under(rule, request, asked)
        else:
            found = (
                self._equal(asked)
                or self._alike(request, asked)
                or self._under(None, request, asked)
                or earlier
                or self._alike(request, asked, used=True)
                or (self._loosely(request, asked) if self._loose else None)
            )
        if found:
            self._given[key] = found
        return found

    def _under(self, rule: MatchRule | None, request: Request, asked: RequestKey) -> Match | None:
        """The best of the exchanges that fit under a rule, or else less what is always ignored."""
        matching = self._matching
        if rule is None and not (matching.ignored_json_paths or matching.ignored_query_parameters):
            places = [p for p, e in enumerate(self.tape) if e.request.header(BODY_UNKNOWN)]
        else:
            places = list(range(len(self.tape)))
        if not places:
            return None
        self._read_all()

        def form(of: Request) -> Any:
            known = self._forms.setdefault(of, {})
            return known.get(rule) or known.setdefault(rule, self._form(rule, of))

        where, what = form(request)
        fitting = []
        for position in places:
            recorded = self.tape[position].request
            if recorded.method == request.method and (rule is None or _applies(rule, recorded)):
                its_where, its_what = form(recorded)
                unknown = rule is None and recorded.header(BODY_UNKNOWN)
                if its_where == where and (unknown or (what is not None and its_what == what)):
                    fitting.append(position)

        def rank(position: int) -> tuple[bool, bool, int]:
            used = position in self._used
            other = self._questions[position].fingerprint != asked.fingerprint
            return other, used, -position if used else position

        return Match(min(fitting, key=rank)) if fitting else None

    def _form(self, rule: MatchRule | None, request: Request) -> tuple[Any, Any]:
        """What must be equal of where a request goes, and of its body: None if nothing can be."""
        given, always, url = rule or MatchRule(), self._matching, urlsplit(request.url)
        skipped = {*always.ignored_query_parameters, *given.ignored_query_parameters}
        skipped.update(given.query_regex)
        query = [p for p in parse_qsl(url.query, keep_blank_values=True) if p[0] not in skipped]
        query.sort(key=lambda pair: pair[0])
        unread = (*always.ignored_headers, *given.ignored_headers, *given.header_regex)
        unread = tuple(name.lower() for name in unread)
        headers = sorted((n.lower(), v) for n, v in request.headers if n.lower() not in unread)
        host = url.netloc.lower().removesuffix(":80").removesuffix(":443")
        where = [
            given.host_regex or host,
            given.path_regex or url.path,
            query,
            given.compare_headers and headers,
        ]
        if rule and not rule.compare_json:
            return where, ""
        body = load_json(request.body, _NOT_JSON)
        if body is not _NOT_JSON:
            for path in (*always.ignored_json_paths, *given.ignored_json_paths):
                body = edit_json(body, path, lambda _: REMOVE)
            for path in given.jsonpath_regex:
                body = edit_json(body, path, lambda _: None)
        if rule:
            return where, None if body is _NOT_JSON else selectors.digest(body)
        plain = attrs.evolve(
            request,
            url=url._replace(query=urlencode(query)).geturl(),
            body=request.body if body is _NOT_JSON else dump_json(body),
        )
        return where, self._interpreter.question(plain).fingerprint


@lru_cache(maxsize=16)
def _forms(
    *_: Interpreter | PlanMatching,
) -> WeakKeyDictionary[Request, dict[MatchRule | None, Any]]:
    """What each rule compares of each request. The cases of one plan work that out once."""
    return WeakKeyDictionary()


def _applies(rule: MatchRule, request: Request) -> bool:
    methods = [method.upper() for method in rule.methods] or [request.method]
    return request.method in methods and selectors.at(request, rule.host_regex, rule.path_regex)


def _admits(rule: MatchRule, request: Request) -> bool:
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
    return all(any(selectors.found(pattern, text) for text in texts) for pattern, texts in wanted)
