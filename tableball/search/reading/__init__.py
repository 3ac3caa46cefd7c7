"""A module for each kind of file that a plan can name. They read, and leave cleaning to others."""
