"""Turn the symptoms of a run into findings, each with its cause, its workaround and a script that shows it."""
