"""How many pages the rules drop for each page that really changes, and how fast they do it.

    python benchmarks/precision.py [WRITES]

A shop takes random small writes, through real triggers on a private Postgres. After each write every page's
queries are run again, to see which pages changed.
"""

import re
import sys
import time
from collections import Counter, defaultdict
from random import Random
from statistics import median

from unstale import capture
from unstale.compiler import compile_query, watches
from unstale.demo.servers import Postgres
from unstale.postgres import Catalog
from unstale.rules import Change, RuleSet
from unstale.tags import ID_LENGTH, page_tags

SCHEMA = """
create table brands (id int primary key, slug text unique, name text, contact text);
create table categories (id int primary key, slug text unique, name text);
create table products (id int primary key, slug text unique, name text, description text, price int,
  stock int, active bool, brand_id int, category_id int, added timestamptz);
create table customers (id int primary key, name text, last_login timestamptz);
create table reviews (id serial primary key, product_id int, customer_id int, stars int, body text,
  approved bool);
create table tags (id int primary key, slug text unique);
create table product_tags (product_id int, tag_id int, primary key (product_id, tag_id));
create index on products (brand_id); create index on products (category_id); create index on products (added);
create index on reviews (product_id); create index on reviews (customer_id);
create index on product_tags (tag_id);

select setseed(0);
insert into brands select n, 'b' || n, 'brand ' || n from generate_series(1, 15) n;
insert into categories select n, 'c' || n, 'category ' || n from generate_series(1, 8) n;
insert into tags select n, 't' || n from generate_series(1, 12) n;
insert into customers select n, 'customer ' || n from generate_series(1, 200) n;
insert into products select n, 'p' || n, 'product ' || n, 'text', random() * 1000, random() * 20,
  random() < 0.9, 1 + floor(random() * 15), 1 + floor(random() * 8), now() - random() * interval '1 year'
  from generate_series(1, 300) n;
insert into reviews (product_id, customer_id, stars, body, approved)
  select 1 + floor(random() * 300), 1 + floor(random() * 200), 1 + floor(random() * 5), 'text', random() < 0.8
  from generate_series(1, 1200);
insert into product_tags select 1 + floor(random() * 300), 1 + floor(random() * 12)
  from generate_series(1, 600) on conflict do nothing;
analyze;
"""


def slugs(prefix, count):
    return [{"slug": f"'{prefix}{n}'"} for n in range(1, count + 1)]


# Each route's pages, as SQL literals for its parameters, and its queries.
ROUTES = {
    "product": (
        slugs("p", 300),
        """select p.name, p.description, p.price, p.stock > 0, b.name, c.name from products p
           join brands b on b.id = p.brand_id join categories c on c.id = p.category_id
           where p.slug = :slug and p.active""",
        """select r.stars, r.body, u.name from reviews r join products p on p.id = r.product_id
           join customers u on u.id = r.customer_id
           where p.slug = :slug and p.active and r.approved order by r.id desc limit 5""",
        """select t.slug from tags t join product_tags l on l.tag_id = t.id
           join products p on p.id = l.product_id where p.slug = :slug and p.active order by 1""",
    ),
    "category": (
        [page | {"page": f"'{n}'"} for page in slugs("c", 8) for n in (1, 2, 3, 4)],
        """select p.name, p.price, (select avg(stars) from reviews r where r.product_id = p.id and r.approved)
           from products p join categories c on c.id = p.category_id where c.slug = :slug and p.active
           order by p.price, p.id limit 10 offset (:page - 1) * 10""",
    ),
    "brand": (
        slugs("b", 15),
        """select b.name, p.name, p.price from brands b left join products p on p.brand_id = b.id and p.active
           where b.slug = :slug order by p.id""",
    ),
    "tag": (
        slugs("t", 12),
        """select p.name, p.price from products p where p.active and exists (
             select from product_tags l join tags t on t.id = l.tag_id
             where l.product_id = p.id and t.slug = :slug) order by p.added desc, p.id limit 10""",
    ),
    "home": (
        [{}],
        """select p.name, p.price, b.name from products p join brands b on b.id = p.brand_id
           where p.active and p.added <= now() order by p.added desc, p.id limit 10""",
    ),
}
# By weight. {n} is a number that no earlier write has used.
WRITES = {
    "update products set stock = greatest(stock - 1, 0) where id = {product}": 20,
    "update customers set last_login = now() where id = {customer}": 15,
    "insert into reviews values (default, {product}, {customer}, {stars}, 'text {n}', false)": 10,
    "update reviews set approved = not approved where id = {review}": 10,
    "update products set price = {price} where id = {product}": 12,
    "update products set description = 'text {n}' where id = {product}": 6,
    "update products set name = 'product {n}' where id = {product}": 4,
    "update products set active = not active where id = {product}": 4,
    "update products set category_id = {category} where id = {product}": 3,
    "insert into products select 1000 + {n}, 'new{n}', name, 'text', {price}, 5, true, brand_id, category_id,"
    " now() from products where id = {product}": 3,
    "insert into product_tags values ({product}, {tag}) on conflict do nothing": 4,
    "delete from product_tags where product_id = {product}": 2,
    "delete from reviews where id = {review}": 2,
    "update customers set name = 'customer {n}' where id = {customer}": 2,
    "update brands set contact = 'contact {n}' where id = {brand}": 2,
    "update brands set name = 'brand {n}' where id = {brand}": 1,
}
RANGES = {"product": 300, "customer": 200, "review": 1200, "price": 1000, "stars": 5}
RANGES |= {"category": 8, "tag": 12, "brand": 15}


def render(conn, route):
    pages, *queries = ROUTES[route]
    rows = ", ".join(f"({', '.join([str(n), *page.values()])})" for n, page in enumerate(pages))
    results = ", ".join(f"array(select r::text from ({sql}) r)::text" for sql in queries)
    results = re.sub(r":(slug|page)", r"url.\1", results).replace("url.page", "url.page::int")
    names = ", ".join(["n", *pages[0]])
    return conn.execute(f"select {results} from (values {rows}) url({names}) order by n").fetchall()


def precision(conn, compiled, rules, writes):
    random = Random(0)
    installed = capture.inspect(conn, "unstale", ())
    tags = {
        route: [
            page_tags(
                [recipe for query in queries for recipe in query.recipes],
                {name: value.strip("'") for name, value in page.items()},
            )
            for page in ROUTES[route][0]
        ]
        for route, queries in compiled.items()
    }
    before = {route: render(conn, route) for route in ROUTES}
    totals, seconds = defaultdict(Counter), []
    for n in range(writes):
        [write] = random.choices(list(WRITES), list(WRITES.values()))
        values = {name: random.randint(1, top) for name, top in RANGES.items()}
        written = conn.execute(write.format(n=n, **values)).rowcount
        table = "public." + re.search(r"(?:update|into|from) (\w+)", write)[1]
        hit = set()
        with conn.transaction():
            for batch in capture.drain(conn, "unstale", installed):
                start = time.perf_counter()
                hit.update(*(found.tags for found in rules.apply(conn, batch.changes)))
                seconds.append(time.perf_counter() - start)
        for route, queries in compiled.items():
            after = render(conn, route)
            whole = bool(written) and any(table in query.reads for query in queries)
            for old, new, own in zip(before[route], after, tags[route], strict=True):
                dropped = any(tag in hit or tag[:ID_LENGTH] in hit for tag in own)
                counts = {"changed": old != new, "dropped": dropped, "missed": old != new and not dropped}
                for name in (route, "all"):
                    totals[name].update({key: int(value) for key, value in counts.items()}, whole=int(whole))
            before[route] = after
    print(f"{writes:,} writes, {sum(map(len, tags.values()))} pages")
    print(
        f"{'route':10}{'changed':>9}{'missed':>8}{'dropped':>9}{'ratio':>7}{'whole tables':>14}{'ratio':>7}"
    )
    for name in (*ROUTES, "all"):
        changed, missed, dropped, whole = (totals[name][k] for k in ("changed", "missed", "dropped", "whole"))
        ratios = [count / max(changed, 1) for count in (dropped, whole)]
        print(f"{name:10}{changed:9,}{missed:8}{dropped:9,}{ratios[0]:7.2f}{whole:14,}{ratios[1]:7.1f}")
    print(f"\none write, all {len(rules.rules)} rules: median {median(seconds) * 1000:.2f} ms")
    return totals["all"]["missed"]


def speed(conn):
    conn.execute("""create table posts as select n as id, 'p' || n as slug from generate_series(1, 100000) n;
                    create table comments (post_id int, body text); create index on posts (id); analyze""")
    for label, table, sql in (
        ("own column", "posts", "select id from posts where slug = :slug"),
        ("one lookup", "comments", "select body from comments join posts on id = post_id where slug = :slug"),
    ):
        rules = RuleSet(compile_query(conn, sql).rules)
        rows = [{"slug": f"p{n}", "post_id": str(n)} for n in range(1, 5001)]
        changes = [Change(row, row, frozenset({"id", "body"})) for row in rows]
        with conn.transaction():
            one = timed(200, rules.apply, conn, {f"public.{table}": changes[:1]})
            many = timed(15, rules.apply, conn, {f"public.{table}": changes})
        print(f"{label}: one update {one * 1000:.3f} ms, {len(changes) / many:,.0f} updates/s in batches")
    catalog = Catalog(conn)
    times = [timed(20, compile_query, catalog, sql) for _, *queries in ROUTES.values() for sql in queries]
    print(f"compiling one of the shop's queries: median {median(times) * 1000:.1f} ms")


def timed(times, function, *arguments):
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        function(*arguments)
        seconds.append(time.perf_counter() - start)
    return median(seconds)


def main():
    with Postgres(jit="off") as server, capture.connect(server.url()) as conn:
        conn.execute(SCHEMA)
        compiled = {route: [compile_query(conn, sql) for sql in sqls] for route, (_, *sqls) in ROUTES.items()}
        queries = [query for found in compiled.values() for query in found]
        capture.install(conn, "unstale", watches(queries))
        rules = RuleSet(rule for query in queries for rule in query.rules)
        missed = precision(conn, compiled, rules, int(sys.argv[1]) if sys.argv[1:] else 1000)
        speed(conn)
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
