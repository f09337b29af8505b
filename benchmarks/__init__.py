"""unstale against what one would pick instead. docs/benchmarks.md has the method and the figures."""
