"""New samples judged against the samples of an earlier run."""
