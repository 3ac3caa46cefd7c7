"""The summary of a posterior: figures from marginals where those are quick, and else from draws."""
