"""Small recordings to put under faults, and a program that reads them in this process."""

import json

import attrs
import httpx

import failarium as fa
from failarium import sdk
from support.answers import response

SHOP = "http://shop.test"


def exchange(path, answer, body=b"{}", **request):
    """`answer` is a response, or the JSON value that it holds."""
    if not isinstance(answer, sdk.Response):
        answer = response([json.dumps(answer)], "application/json")
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return fa.Exchange(request=sdk.Request(url=SHOP + path, body=body, **request), response=answer)


def message(tool, arguments, id=1):
    params = {"name": tool, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}


def tool(name, arguments, content):
    result = {"structuredContent": content, "content": [{"text": json.dumps(content)}]}
    return exchange("/mcp", {"jsonrpc": "2.0", "id": 1, "result": result}, message(name, arguments))


def recording(*exchanges, **fields):
    return fa.Case(command=["unused"], tape=fa.Tape(exchanges), **fields)


def post(path, body=None, *, timeout=30, **options):
    """The response, or the error of the transport."""
    try:
        with httpx.Client(verify=False, timeout=timeout) as client:
            return client.post(SHOP + path, json=body or {}, **options)
    except httpx.TransportError as error:
        return error


def call(name, arguments, **options):
    """A tool's structured result, or None if none came."""
    answer = post("/mcp", message(name, arguments), **options)
    came = isinstance(answer, httpx.Response) and answer.is_success
    return answer.json().get("result", {}).get("structuredContent") if came else None


def played(case, program, *faults):
    """What `program` returns under these faults, and the run's traffic."""
    with fa.playback(attrs.evolve(case, faults=faults)) as playback:
        value = program()
    return value, playback.traffic


def fault(*mutations, id="fault", **fields):
    selecting = {name: fields.pop(name) for name in attrs.fields_dict(fa.Select) if name in fields}
    return fa.Fault(id=id, mutations=mutations, select=fa.Select(**selecting), **fields)


def failures(result):
    """For each case's name, the checks that it failed."""
    return {case.name: [check.id for check in case.failures] for case in result.cases}
