"""One module for each checkpoint format. docs/architecture.md says what a module must hold."""
