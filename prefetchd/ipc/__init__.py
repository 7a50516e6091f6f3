"""Memory that processes share, for the sidecar and for the processes of a transform."""
