"""An import path that users' pickles store."""
