"""What users call: tapes, one-call derivatives, and the cache of recorded paths behind them."""
