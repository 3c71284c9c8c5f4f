"""These modules save and load a tree in each format. docs/adding-a-format.md says what a format must define."""
