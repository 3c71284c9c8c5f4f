"""What can be tested. Each subject gives the engine a history of steps."""
