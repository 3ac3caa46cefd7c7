"""Variables that are jointly normal, given the rest."""
