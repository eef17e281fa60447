"""Loading a tokenizer, and encoding with it: the fast engine, its guard and the reference."""
