"""Two real sites, each behind its rivals and behind unstale, under the same traffic.

traffic.py    who asks for what and when, and when the edits come
contender.py  one copy of a site, with its cache
replay.py     sends the traffic to each contender, and makes the tables
oracle.py     which responses were stale, and for how long
magazine.py   the Wagtail site's contenders and edits. magazine_app.py is what their servers run
blog.py       the Next.js site's
"""
