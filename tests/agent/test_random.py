"""A Node site's page is cut at a CSP nonce that its render drew."""

from tests.reader.test_nonces import nonce_of


def test_each_hit_has_its_own_nonce_however_the_site_draws_it(behind_proxy):
    site = behind_proxy("select 1", 'routes."/{way}".reads = []').start(["nonces.js"])
    for way in ("/bytes", "/callback", "/uuid", "/web-uuid", "/web-values"):
        hits = [site.warm(way), site.warm(way)]
        assert len(set(map(nonce_of, hits))) == 2
        assert [hit.text for hit in hits] == [f'<script nonce="{nonce_of(hit)}"></script>' for hit in hits]
    site.until("/fixed", "nonce")
