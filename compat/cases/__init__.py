"""Cases: their data, how they are generated, and what they exercise."""
