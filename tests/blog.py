"""A small site that many tests share."""

SCHEMA = """
create table authors (id int primary key, name text);
create table posts (
  id int primary key, slug text unique, title text, views int default 0, author_id int references authors
);
create table settings (motto text);
insert into authors values (1, 'first author');
insert into posts values (1, 'a', 'Post A', 0, 1), (2, 'b', 'Post B', 0, 1);
insert into settings values ('old motto');
"""
# No life ends, so no later render can make up for an invalidation that was missed.
MAP = """
routes."/posts/{slug}".reads = ["select title from posts where slug = :slug"]
routes."/list".reads = ["select slug from posts order by slug"]
routes."/about".reads = ["settings"]
routes."/posts/{slug}".accept = ["unseen"]
routes."/list".accept = ["unseen"]
routes."/about".accept = ["unseen"]
"""
A, B, LIST, ABOUT = PAGES = "/posts/a", "/posts/b", "/list", "/about"
RETITLE_A = "update posts set title = 'New A' where slug = 'a'"
