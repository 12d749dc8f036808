"""Communication between ranks: the MPI transport, channels, checkpoint agreement and timeouts."""
