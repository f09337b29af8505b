"""How well a cache shields a site that is busy or down, beside nginx's cache and no cache.

crowd.py      a site near its limit, through a deploy and an edit to every page
outage.py     a site that is down for two minutes
news.py       the site that both use, and how it is deployed and stopped. news_app.py is what gunicorn runs
nginx.py      the rival
load.py       sends each request on time, whether or not the earlier ones have been answered
"""
