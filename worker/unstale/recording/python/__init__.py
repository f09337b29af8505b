"""The hooks that fill a render log in a Python site."""
