"""The scripts that read, and the checks of the guarantees."""
