"""Samples, their ratios, and how they are printed."""

from dataclasses import dataclass, field
from statistics import median


@dataclass
class Table:
    """One quantity. Each contender has a sample from every round."""

    title: str
    samples: dict[str, list[float]]
    verdicts: list[str] = field(default_factory=list)

    def ratio(self, ours, rival, *, least=None, most=None):
        """Round by round, so that a slow minute of the machine slows both sides."""
        ratios = [a / b for a, b in zip(self.samples[ours], self.samples[rival], strict=True)]
        return self._judge(f"{ours} / {rival}", ratios, least, most)

    def limit(self, ours, *, least=None, most=None):
        return self._judge(ours, self.samples[ours], least, most)

    def _judge(self, what, values, least, most):
        verdict = ""
        if least is not None:
            verdict = f"; at least {least}: {'met' if median(values) >= least else 'MISSED'}"
        if most is not None:
            verdict = f"; at most {most}: {'met' if median(values) <= most else 'MISSED'}"
        self.verdicts.append(f"{what} = {spread(values)}{verdict}")
        return self

    def __str__(self):
        width = max(map(len, self.samples))
        rows = [f"  {name:{width}}  {spread(values)}" for name, values in self.samples.items()]
        return "\n".join([self.title, *rows, *(f"  > {verdict}" for verdict in self.verdicts)])


def counts_table(title, counts):
    """The most common first. What is counted is a name, or a tuple of them."""
    samples = {}
    for what, count in counts.most_common():
        samples[", ".join(what) if isinstance(what, tuple) else what] = [count]
    return Table(title, samples or {"none": [0]})


def each(samples, summary):
    """For rounds that gave more than one number."""
    return {name: [summary(sample) for sample in rounds] for name, rounds in samples.items()}


def p99(values):
    return sorted(values)[int(len(values) * 0.99)]


def spread(values):
    middle = number(median(values))
    return f"{middle} ({number(min(values))} to {number(max(values))})" if len(values) > 1 else middle


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
