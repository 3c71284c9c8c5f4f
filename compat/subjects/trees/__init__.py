"""Generated trees: how they are drawn, named, written as source and shrunk."""
