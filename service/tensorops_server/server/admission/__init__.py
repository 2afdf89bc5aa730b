"""Admit, run and measure a server's calls. Every limit and mechanism lives here, once."""
