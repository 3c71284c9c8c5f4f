"""A subject is anything that can be tested. Each gives the engine a history of steps."""
