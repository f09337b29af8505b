"""A seeded schedule of reads and edits, and the visitors who make the reads."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from uuid import UUID

HOST = "site.test"
SECONDS = 280  # a page's first life ends when it is 30 s old, and its second 240 s later
READS_A_VISITOR = 3

_HTML = "text/html,application/xhtml+xml,application/xml;q=0.9,"
_WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
_NAVIGATION = {"sec-fetch-dest": "document", "sec-fetch-mode": "navigate", "priority": "u=0, i"}


def _chrome(system, platform, *, mobile=False):
    return lambda version: {
        "user-agent": f"Mozilla/5.0 ({system}) {_WEBKIT} Chrome/{140 + version}.0.0.0 "
        f"{'Mobile ' * mobile}Safari/537.36",
        "accept": f"{_HTML}image/avif,image/webp,image/apng,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7",
        "accept-encoding": "gzip, deflate, br, zstd",
        "sec-ch-ua": f'"Chromium";v="{140 + version}", "Not=A?Brand";v="24"',
        "sec-ch-ua-mobile": f"?{mobile:d}",
        "sec-ch-ua-platform": f'"{platform}"',
        "sec-fetch-user": "?1",
        "upgrade-insecure-requests": "1",
    }


def _safari(system, mobile=""):
    return lambda version: {
        "user-agent": f"Mozilla/5.0 ({system}) AppleWebKit/605.1.15 (KHTML, like Gecko) "
        f"Version/18.{version} {mobile}Safari/604.1",
        "accept": f"{_HTML}*/*;q=0.8",
        "accept-encoding": "gzip, deflate, br",
    }


def _firefox(version):
    return {
        "user-agent": f"Mozilla/5.0 (X11; Linux x86_64; rv:14{version}.0) "
        f"Gecko/20100101 Firefox/14{version}.0",
        "accept": f"{_HTML}*/*;q=0.8",
        "accept-encoding": "gzip, deflate, br, zstd",
        "sec-fetch-user": "?1",
        "sec-gpc": "1",
        "upgrade-insecure-requests": "1",
    }


# The numbers are weights.
BROWSERS = {
    _chrome("Linux; Android 10; K", "Android", mobile=True): 32,
    _safari("iPhone; CPU iPhone OS 18_6 like Mac OS X", "Mobile/15E148 "): 24,
    _chrome("Windows NT 10.0; Win64; x64", "Windows"): 26,
    _chrome("Macintosh; Intel Mac OS X 10_15_7", "macOS"): 6,
    _safari("Macintosh; Intel Mac OS X 10_15_7"): 6,
    _firefox: 4,
    _chrome("Linux; Android 10; K", "Android"): 2,  # a tablet
}
LANGUAGES = {
    "en-US,en;q=0.9": 48,
    "en-GB,en;q=0.9": 10,
    "en-GB,en-US;q=0.9,en;q=0.8": 8,
    "en-US,en;q=0.5": 4,
    "en-US,en;q=0.9,es;q=0.8": 3,
    "en-CA,en-US;q=0.9,en;q=0.8": 2,
    "fr-FR,fr;q=0.9": 6,
    "fr-FR,fr;q=0.9,en-US;q=0.8,en;q=0.7": 6,
    "de-DE,de;q=0.9,en-US;q=0.8,en;q=0.7": 4,
    "es-ES,es;q=0.9": 3,
    "pt-BR,pt;q=0.9,en-US;q=0.8,en;q=0.7": 2,
    "zh-CN,zh;q=0.9": 2,
    "he-IL,he;q=0.9,en-US;q=0.8,en;q=0.7": 1,
    "ja,en-US;q=0.9,en;q=0.8": 1,
}
BOTS = {
    "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)": 5,
    "Mozilla/5.0 (compatible; bingbot/2.0; +http://www.bing.com/bingbot.htm)": 3,
    "facebookexternalhit/1.1 (+http://www.facebook.com/externalhit_uatext.php)": 1,
    "curl/8.5.0": 1,
}
TRACKING = {
    "": 90,
    "utm_source=newsletter&utm_medium=email&utm_campaign=weekly": 4,
    "fbclid=IwAR{click}": 4,
    "gclid=Cj0K{click}": 2,
}
REFERERS = {None: 3, f"http://{HOST}/": 4, "https://www.google.com/": 3}


@dataclass(frozen=True)
class Read:
    url: str
    headers: dict[str, str]
    tracking: str = ""


@dataclass(frozen=True)
class Edit:
    make: Callable  # takes a contender
    url: str  # of a page that it changes, or would if it were no draft
    shown: bool = True


def weighted(random, weights):
    return random.choices(list(weights), weights.values())[0]


def popular(random, ranked):
    """By Zipf's law: the second is drawn half as often as the first, and so on."""
    return random.choices(ranked, [1 / rank for rank in range(1, len(ranked) + 1)])[0]


def visitor(random):
    """The headers that all their requests have."""
    if random.random() < 0.1:
        return {"user-agent": weighted(random, BOTS), "accept": "*/*", "accept-encoding": "gzip"}
    headers = weighted(random, BROWSERS)(random.randrange(4)) | _NAVIGATION
    headers["accept-language"] = weighted(random, LANGUAGES)
    client = f"{random.getrandbits(30)}.17{random.randrange(10**8):08}"
    consent = f"OptanonConsent=consentId={UUID(int=random.getrandbits(128))}&groups=C0001%3A1%2CC0002%3A"
    cookies = {
        "": 25,
        f"{consent}0": 15,
        f"{consent}1; _ga=GA1.1.{client}; _ga_X1Y2Z3=GS2.1.s{client}; _fbp=fb.1.{client}": 45,
        f"{consent}1; _ga=GA1.1.{client}; newsletter_closed={client}": 15,  # on no cache's list
    }
    cookie = weighted(random, cookies)
    return headers | ({"cookie": cookie} if cookie else {})


def read(random, url, headers):
    if "accept-language" not in headers:  # a bot follows no link from a campaign
        return Read(url, headers)
    referer = weighted(random, REFERERS)
    site = "none" if not referer else "same-origin" if HOST in referer else "cross-site"
    came = {"sec-fetch-site": site} | ({"referer": referer} if referer else {})
    return Read(url, headers | came, weighted(random, TRACKING).format(click=f"{random.getrandbits(160):x}"))


def schedule(random, seconds, rate, urls, edits):
    """Yields the second, the edit if there is one, and the read, which for an edit is of the page edited.

    `urls` has the most popular first. Each of `edits` makes an `Edit` from a word that no page has yet.
    """
    visitors = [visitor(random) for _ in range(seconds * rate // READS_A_VISITOR)]
    turns = [*edits, *[None] * (seconds * rate)]
    random.shuffle(turns)
    urls, numbers = list(urls), count(1)
    for second, turn in zip(sorted(random.uniform(0, seconds) for _ in turns), turns, strict=True):
        edit = turn and turn(f"edit{next(numbers)}")
        if edit and edit.url not in urls:
            urls.insert(1, edit.url)  # a new page is news
        yield second, edit, read(random, edit.url if edit else popular(random, urls), random.choice(visitors))
