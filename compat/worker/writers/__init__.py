"""Writers for `convert`. Each `write` stores the leaves that a reader in another stack has spooled."""
