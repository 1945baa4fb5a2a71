"""`count` has moved to `gpupca.messages`."""

from gpupca.messages import count

__all__ = ["count"]
