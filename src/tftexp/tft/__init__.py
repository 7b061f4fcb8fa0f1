"""Module paths that users' files store. They only re-export, and must never be removed."""
