"""A recorded page that searches by a secret-looking column, from the request to the drop."""

from uuid import UUID


def test_a_page_is_dropped_only_by_changes_to_its_own_key(record):
    site = record(schema="alter table posts add translation_key uuid unique")
    site.write("update posts set translation_key = lpad(id::text, 32, '0')::uuid")
    site.view = lambda n: site.execute(
        "select title from posts where translation_key = %s", [UUID(int=int(n))]
    )
    site.warm("/1", "/2", "/3")
    site.write("update posts set title = 'x' where id = 1; delete from posts where id = 3")
    assert site.cached("/1", "/2", "/3") == ["/2"]
