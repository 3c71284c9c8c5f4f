"""One module for each entry of the table of integrations. docs/architecture.md says what a module must hold."""
