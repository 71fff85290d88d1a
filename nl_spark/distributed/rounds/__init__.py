"""How blocks keep their state and exchange mail on Spark."""
