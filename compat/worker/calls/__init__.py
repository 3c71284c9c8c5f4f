"""One module for each kind of call that the host can send. Each has a function `perform`."""
