"""European prices, and models fitted to quotes or to histories."""
