"""Plan, admit, run and measure calls. Every limit and mechanism lives here, once."""
