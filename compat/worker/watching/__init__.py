"""Watch the training steps of a user's own program from inside it, for `rehearse`, without changing a number."""
