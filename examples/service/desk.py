"""A support desk: its database, its tools, and the code around its agent. It has two bugs."""

import contextlib
import dataclasses
import datetime
import os
import sqlite3
import uuid

import failarium as fa

_tickets: set[str] = set()


@dataclasses.dataclass
class Order:
    id: str
    total: str


def _execute(statement: str, *values: str) -> tuple:
    with contextlib.closing(sqlite3.connect(os.environ["DESK_DATABASE"])) as database, database:
        return database.execute(statement, values).fetchone()


@fa.tool
def read_order(order: str) -> Order:
    return Order(*_execute("select id, total from orders where id = ?", order))


@fa.tool(effect=True)
def pay_back(order: str) -> None:
    _execute("insert into refunds values (?)", order)


def lookup(order: str) -> str:
    """Look an order up.

    Args:
        order: The order's id.
    """
    return f"total={read_order(order).total};"


def new_ticket_id() -> str:
    """Get an id for a support ticket."""
    _tickets.add(ticket := f"ticket-{uuid.uuid4().hex[:12]}")
    return ticket


def refund(order: str, ticket: str) -> str:
    """Refund an order.

    Args:
        order: The order's id.
        ticket: The support ticket's id.
    """
    _tickets.remove(ticket)
    try:
        pay_back(order)
    except ConnectionError:
        pay_back(order)  # A bug: the first try may have gone through.
    return "state=refunded;"


TOOLS = [lookup, new_ticket_id, refund]


def instructions() -> str:
    return f"Refund the order, and answer with its total. It is {datetime.datetime.now()}."


def amount(answer: str) -> float:
    return float(answer)  # A bug: a total of 1,000 or more has a comma.
