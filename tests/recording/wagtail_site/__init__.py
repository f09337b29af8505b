"""A small Wagtail magazine. Django's settings are global, so it always runs in a process of its own."""
