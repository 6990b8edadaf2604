"""The demo's shop: a schema, a seeded history over CQL, and a day's changes."""

import datetime
import random
import time
from decimal import Decimal

from cassandra.cluster import Session
from cassandra.concurrent import execute_concurrent_with_args

TABLES = ("customers", "orders", "carts")
_CUSTOMERS = 500
_ORDERS_EACH = 10
_PRODUCTS = ("tea", "coffee", "mug", "kettle", "filter", "grinder")
_CITIES = ("Lisbon", "Kraków", "São Paulo", "Nairobi", "東京")
_OPENING_DAY = datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC)
_SCHEMA = (
    "CREATE TYPE address (street text, city text)",
    """CREATE TABLE customers (
        id int PRIMARY KEY, email text, address frozen<address>, tags set<text>)""",
    """CREATE TABLE orders (
        customer_id int, id int, placed_at timestamp, status text, total decimal,
        items map<text, int>, PRIMARY KEY (customer_id, id))""",
    "CREATE TABLE carts (customer_id int PRIMARY KEY, items list<text>)",
    "CREATE TABLE customer_totals (customer_id int PRIMARY KEY, orders bigint, spent decimal)",
)


class Shop:
    """`session` must be set to an empty keyspace."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._random = random.Random(1)

    def open(self) -> None:
        for statement in _SCHEMA:
            self._session.execute(statement)
        pick = self._random.choice
        self._run(
            "INSERT INTO customers (id, email, address, tags) VALUES (?, ?, ?, ?)",
            [
                (n, f"customer{n}@example.com", (f"{n} Market Street", pick(_CITIES)), {"new"})
                for n in range(_CUSTOMERS)
            ],
        )
        self._place([(n, order) for n in range(_CUSTOMERS) for order in range(_ORDERS_EACH)])

    def trade(self, day: int) -> None:
        """Places, ships and cancels orders, closes accounts, and lets some carts expire."""

        def some(count: int) -> list[tuple[int]]:
            return [(n,) for n in self._random.sample(range(day, _CUSTOMERS), count)]

        self._place([(n, _ORDERS_EACH + day) for (n,) in some(20)])
        shipped = "UPDATE orders SET status = 'shipped', items['gift'] = 1"
        self._run(f"{shipped} WHERE customer_id = ? AND id = {_ORDERS_EACH - day}", some(30))
        self._run("DELETE FROM orders WHERE customer_id = ? AND id < 2", some(5))
        self._run("UPDATE customers SET tags = tags + {'regular'} WHERE id = ?", some(15))
        self._run("DELETE FROM customers WHERE id = ?", [(day - 1,)])
        self._run("DELETE FROM orders WHERE customer_id = ?", [(day - 1,)])
        fill = "INSERT INTO carts (customer_id, items) VALUES (?, ['tea', 'mug']) USING TTL"
        self._run(f"{fill} 86400", some(200 if day == 1 else 10))
        self._run(f"{fill} 1", some(10))
        time.sleep(2)  # until those have expired

    def _place(self, keys: list[tuple[int, int]]) -> None:
        draw = self._random.randrange
        self._run(
            "INSERT INTO orders (customer_id, id, placed_at, status, total, items) "
            "VALUES (?, ?, ?, 'paid', ?, ?)",
            [
                (
                    *key,
                    _OPENING_DAY + datetime.timedelta(days=key[1], seconds=draw(86_400)),
                    Decimal(draw(300, 20_000)).scaleb(-2),
                    {product: draw(1, 4) for product in self._random.sample(_PRODUCTS, 2)},
                )
                for key in keys
            ],
        )

    def _run(self, statement: str, rows: list[tuple]) -> None:
        execute_concurrent_with_args(self._session, self._session.prepare(statement), rows)
