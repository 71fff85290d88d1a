"""The network lasso on DataFrames: check the input, cut it into blocks, and run the rounds."""
