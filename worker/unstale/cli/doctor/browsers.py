"""The browsers that `doctor` pretends to be."""

# Every page is visited as this one. Its cookies are those of Google's and Meta's analytics.
CHROME = {
    "user-agent": "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko)"
    " Chrome/140.0.0.0 Safari/537.36",
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "accept-language": "en-US,en;q=0.9",
    "sec-ch-ua": '"Chromium";v="140", "Google Chrome";v="140"',
    "sec-ch-ua-mobile": "?0",
    "sec-ch-ua-platform": '"Windows"',
    "sec-fetch-dest": "document",
    "sec-fetch-mode": "navigate",
    "sec-fetch-site": "none",
    "upgrade-insecure-requests": "1",
    "cookie": "_ga=GA1.1.1.1; _ga_DOCTOR=GS1.1.1; _fbp=fb.1.1.1",
}

# These two differ from CHROME in the ways that sites commonly look for, so they show which headers matter.
IPHONE = {
    "user-agent": "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15"
    " (KHTML, like Gecko) Version/18.6 Mobile/15E148 Safari/604.1",
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "accept-language": "de,fr;q=0.9,es;q=0.8,pt;q=0.7,it;q=0.6,nl;q=0.5,ru;q=0.4,ja;q=0.3,zh;q=0.2,ar;q=0.1",
    "referer": "https://www.google.com/",
    "dnt": "1",
    "sec-gpc": "1",
}
SEARCH_ENGINE = {
    "user-agent": "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
    "accept": "*/*",
}
# No headers, which is what the site gets once the map ignores them. Some sites take that for a robot.
NAMELESS: dict[str, str] = {}
OTHERS = (IPHONE, SEARCH_ENGINE, NAMELESS)


def with_headers_of(other: dict[str, str], names: set[str]) -> dict[str, str]:
    """CHROME's headers, with those in `names` taken from `other`. Sec-CH-UA goes with User-Agent."""

    def is_replaced(header: str) -> bool:
        return header in names or ("user-agent" in names and header.startswith("sec-ch-ua"))

    kept = {header: value for header, value in CHROME.items() if not is_replaced(header)}
    return kept | {header: value for header, value in other.items() if is_replaced(header)}
