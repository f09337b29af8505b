import pytest

from unstale.config import parse_map
from unstale.errors import MapError


def pattern_of(text):
    (route,) = parse_map(f"""routes."/" = {{ reads = [], ignore_text = ['{text}'] }}""").routes
    return route.ignore_text[0]


@pytest.mark.parametrize(
    ("text", "matched"),
    [
        (r"Rendered at [^<]*", "Rendered at 12:00"),
        (r"\d+ ms", "15 ms"),
        (r"\d+(\.\d+)? ?(ms|s|minutes)\b", "0.25s"),
        (r"\d{4}-\d\d-\d\dT[\d:.]+Z?", "2030-01-02T03:04:05.6Z"),
        (r"(\d{1,3}\.){3}\d{1,3}", "192.0.2.1"),
        (r'(?<=id=")[0-9a-f-]{36}', "0123abcd-0123-4123-8123-0123456789ab"),
        (r"(?s)<aside>.*?</aside>", "<aside>\n" + "x" * 5000 + "</aside>"),
        (r"(?i)לפני \w+ דקות", "לפני חמש דקות"),
    ],
)
def test_usual_patterns_are_accepted_and_match(text, matched):
    assert pattern_of(text).search(f'<p id="{matched}</p>')[0] == matched


@pytest.mark.parametrize(
    "text",
    [
        *("(a+)+$", "(x+x+)+y", "(a|aa)+$", "(a|a)*b", "id=(.*)*!", r"id=(\w+\s?)+$", r"id=(\d*){1,50}x"),
        *(".*foo", "id=.*.*x", r"id=\w+\d+\w+!", "id=" + "a?" * 30 + "a" * 30, "id=(?=(a+)+b)"),
        *(
            "id=(?i:a+)A+a+!",
            r"id=([\u0500-\u0510]{1,5}){1,99}$",
            r"(\w+) \1",
            "x{100000}",
            "id=" + "(" * 90 + "a" + ")+" * 90,
        ),
    ],
)
def test_a_pattern_that_could_be_slow_is_refused(text):
    with pytest.raises(MapError, match=r'route "/": ignore_text: .* could take too long'):
        pattern_of(text)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("[a-", "is not a regular expression: unterminated character set"),
        ("(?<=a+)b", "is not a regular expression: look-behind"),
        ("a{99999999999}", "is not a regular expression"),
        (".*", "matches where there is no text"),
        ("", "matches where there is no text"),
        ("a" * 501, "up to 500 characters"),
    ],
)
def test_a_wrong_pattern_is_refused_with_its_fault(text, why):
    with pytest.raises(MapError, match=why):
        pattern_of(text)


def test_a_repeat_with_no_fixed_text_before_it_stops_after_200_characters():
    """Or each digit of a long number would be followed to its end."""
    assert len(pattern_of(r"\d+ ms").search("1" * 1000 + " ms")[0]) == 203
