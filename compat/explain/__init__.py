"""From failing results to findings: their smallest case, their cause, and a script that shows them."""
