"""What the assets work with: the Sidecar, Spark and the warehouse."""
